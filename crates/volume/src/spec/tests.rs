use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;

const CONFIG: &str = "name: é # note\nbind_mounts:\n- {host_path: /a, container_path: b}\nvolumes:\n  - &v type=tmpfs,src=ab,dst=/c\nenvironment:\n";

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
    fn a_mistyped_config_is_refused_or_loses_its_volumes(at in 0..CONFIG.len(), typed in "[ \n:&*#,\"\\[{|>?!-]{0,3}", cut in 0..3_usize) {
        let mut text: Vec<_> = CONFIG.chars().collect();
        let end = text.len();
        text.splice(at.min(end)..(at + cut).min(end), typed.chars());
        for platform in [Platform::Determined("/r".into()), Platform::Kubernetes(None)] {
            if let Ok(rendered) = render(&String::from_iter(&text), &platform) {
                prop_assert!(parse(&rendered.text).is_ok_and(|it| it.root.get("volumes").is_none()));
            }
        }
    }
}
