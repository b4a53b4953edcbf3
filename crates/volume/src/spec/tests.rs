use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;

#[test]
fn odd_layouts_keep_their_meaning() {
    for config in [
        "bind_mounts:\n- {host_path: /a, container_path: b}\nvolumes: ['src=ab,dst=/c']\n",
        "a: 1\rvolumes: ['src=ab,dst=/c']\rb: 2\r",
        "bind_mounts: &empty []\nvolumes: ['src=ab,dst=/c']\n",
        "[a]: 1\nvolumes: ['src=ab,dst=/c']\n",
    ] {
        assert_eq!(render(config, &Platform::Determined("/r".into())).err(), None);
        exercise::config(config.as_bytes());
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Config::default() })]

    #[test]
    fn any_text_comes_back_from_a_mount_string_and_from_yaml(value in "[ a-c,\"'=#:$\\\\é{\\[-]{1,12}z") {
        let config = json!({"volumes": [{"source": "ab", "target": format!("/x{value}"), "options": {"o": value}}]});
        let mount = &render(&config.to_string(), &Platform::Docker).map_err(TestCaseError::fail)?.arguments[1];
        let fields = entry::mount_fields(mount).map_err(TestCaseError::fail)?;
        prop_assert_eq!(&fields[3], &("volume-opt".into(), format!("o={value}")));
        let config = format!("a: 1\nvolumes: {}", config["volumes"]);
        let text = render(&config, &Platform::Determined("/r".into())).map_err(TestCaseError::fail)?.text;
        let binds = parse(&text).and_then(|it| entries(&it, "bind_mounts")).map_err(TestCaseError::fail)?;
        prop_assert_eq!(&binds[0].target, &Some(format!("/x{value}")));
    }

    #[test]
    fn a_mistyped_spec_is_refused_or_keeps_its_meaning(at: usize, typed in "[ \n\r:=&*#,'\"\\[{|>?!-]{0,3}", cut in 0..3_usize) {
        let mistyped = |mut text: Vec<u8>| {
            let at = at % text.len();
            text.splice(at..text.len().min(at + cut), typed.bytes());
            text
        };
        exercise::mount_seeds().into_iter().for_each(|it| exercise::mount(&mistyped(it)));
        exercise::config_seeds().into_iter().for_each(|it| exercise::config(&mistyped(it)));
    }
}
