//! What holds for any bytes, and valid ones to start from. Seeded tests and fuzz targets share it.

use serde_json::{Map, Value, json};

use super::*;

/// What is rendered for Docker is read back as the same mount.
pub fn mount(line: &[u8]) {
    let for_docker = |line: &str| {
        let config = json!({"volumes": [line]}).to_string();
        render(&config, &Platform::Docker).map(|mut it| it.arguments.remove(1))
    };
    if let Ok(rendered) = for_docker(&String::from_utf8_lossy(line)) {
        assert_eq!(for_docker(&rendered), Ok(rendered));
    }
}

/// One of each type and driver.
pub fn mount_seeds() -> Vec<Vec<u8>> {
    let lines = [
        "--mount TYPE=bind,Source=/a,destination=/b,ro,bind-propagation=rslave,consistency=cached",
        "type=tmpfs,name=scratch,target=/c,tmpfs-size=1.5GiB,tmpfs-mode=1777",
        r#"dst=/d,volume-opt=type=nfs,"volume-opt=o=addr=host,ro",volume-opt=device=:/x"#,
        "src=data,dst=/e,volume-driver=forebay,volume-opt=url=s3://bucket/a,volume-opt=uid=1000",
    ];
    lines.map(Vec::from).into()
}

/// A config is refused, or its volumes become mounts and all else keeps its meaning.
pub fn config(text: &[u8]) {
    let text = String::from_utf8_lossy(text);
    let platforms = [
        (Platform::Determined("/r".into()), vec![Key("bind_mounts")]),
        (Platform::Kubernetes(Some("image".into())), [POD, CONTAINER].concat()),
    ];
    for (platform, mounts) in platforms {
        let Ok(rendered) = render(&text, &platform) else { continue };
        let [before, after] = [&*text, &rendered.text].map(|it| parse(it).expect("it parses").root);
        let expected = before.items_at(&mounts).len() + before.items_at(&[Key("volumes")]).len();
        assert_eq!(after.items_at(&mounts).len(), expected, "{}", rendered.text);
        let [mut before, mut after] = [before, after].map(|it| plain(&it));
        let Key(changed) = mounts[0] else { unreachable!() };
        for root in [&mut before, &mut after] {
            root[json!(changed).to_string()].take();
        }
        before.as_object_mut().and_then(|it| it.remove(r#""volumes""#));
        assert_eq!(before, after, "{}", rendered.text);
    }
}

/// In block and flow style, with and without the lists that volumes are added to.
pub fn config_seeds() -> Vec<Vec<u8>> {
    let configs = [
        "name: é # note\nbind_mounts:\n- {host_path: /a, container_path: b}\nvolumes:\n  - &v type=tmpfs,src=ab,dst=/c\nenvironment:\n",
        "---\r\nvolumes:\r\n- source: ab\r\n  target: /d\r\n  driver: forebay\r\n  options: {url: 's3://b/c'}\r\n# next\r\nrun: |\r\n  a\r\n...\r\n",
        r#"{"a": &a [1], "volumes": ["src=ab,dst=/c"], "bind_mounts": &b [], "b": *a}"#,
        "environment:\n  pod_spec:\n    spec:\n      volumes: ~\n      containers:\n      - name: determined-container\n        volumeMounts: [{mountPath: /b}]\nvolumes: ['type=bind,src=/a,dst=/c']\n",
    ];
    configs.map(Vec::from).into()
}

/// The meaning of a node, without its place. Keys are JSON, since they need not be text.
fn plain(node: &yaml::Node) -> Value {
    match &node.body {
        Body::Null => Value::Null,
        Body::Text(text) => text.as_str().into(),
        Body::List(items) => items.iter().map(plain).collect(),
        Body::Map(pairs) => {
            Map::from_iter(pairs.iter().map(|it| (plain(&it.0).to_string(), plain(&it.1)))).into()
        }
    }
}
