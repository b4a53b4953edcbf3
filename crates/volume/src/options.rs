//! How a store is mounted. The command's flags and a volume's options have the same names.

use std::collections::BTreeMap;
use std::time::Duration;

use forebay_store::{is_url, split_scheme};

const KEYS: &str = "url, read-only, uid, gid, file-mode, dir-mode, ttl, cache, endpoint, region, profile, anonymous";

/// What `forebay mount` is told.
#[derive(Clone, Debug, PartialEq)]
pub struct MountOptions {
    /// A path or a URL.
    pub url: String,
    /// Whether every change is refused.
    pub is_read_only: bool,
    /// Whether other users get in, as far as the modes let them.
    pub allows_other: bool,
    /// Whether the mount stays when the process ends, and answers with errors until it is back.
    pub stays: bool,
    /// Who owns what the store holds; by default whoever mounts it.
    pub uid: Option<u32>,
    /// The same for the group.
    pub gid: Option<u32>,
    /// The permissions of its files.
    pub file_mode: u16,
    /// And of its folders.
    pub dir_mode: u16,
    /// How old what is shown of the store may be.
    pub ttl: Duration,
    /// Whether a local source goes through the node cache too.
    pub caches: bool,
    /// Overrides the store's address.
    pub endpoint: Option<String>,
    /// Overrides the S3 region.
    pub region: Option<String>,
    /// Overrides the AWS profile.
    pub profile: Option<String>,
    /// Whether requests go unsigned.
    pub is_anonymous: bool,
}

impl MountOptions {
    /// From a volume's options, or from the flags of those names.
    pub fn parse(given: &BTreeMap<String, String>) -> Result<Self, String> {
        let mut this = Self {
            url: String::new(),
            is_read_only: false,
            allows_other: false,
            stays: false,
            uid: None,
            gid: None,
            file_mode: 0o644,
            dir_mode: 0o755,
            ttl: Duration::from_secs(120),
            caches: false,
            endpoint: None,
            region: None,
            profile: None,
            is_anonymous: false,
        };
        for (key, value) in given {
            let wrong = |kind: &str| format!("{key} must be {kind}, not {value:?}");
            let id = || value.parse().map(Some).map_err(|_| wrong("a number"));
            let mode = || octal(value, 0o777).ok_or_else(|| wrong("an octal mode up to 777"));
            let flag = || truth(value).ok_or_else(|| wrong("true or false"));
            match &**key {
                "url" => this.url = without_secret(key, value)?,
                "read-only" => this.is_read_only = flag()?,
                "uid" => this.uid = id()?,
                "gid" => this.gid = id()?,
                "file-mode" => this.file_mode = mode()?,
                "dir-mode" => this.dir_mode = mode()?,
                "ttl" => {
                    let seconds = value.parse().ok().filter(|it| (0.0..=1e8).contains(it));
                    this.ttl =
                        seconds.map(Duration::from_secs_f64).ok_or_else(|| wrong("seconds"))?;
                }
                "cache" => this.caches = flag()?,
                "endpoint" => this.endpoint = Some(without_secret(key, value)?),
                "region" => this.region = Some(value.clone()),
                "profile" => this.profile = Some(value.clone()),
                "anonymous" => this.is_anonymous = flag()?,
                _ => return Err(format!("there is no option {key:?}; the options are {KEYS}")),
            }
        }
        if this.url.is_empty() { Err("the option url is missing".into()) } else { Ok(this) }
    }
}

/// The arguments that make `forebay mount` take these options, less the folder.
pub(crate) fn arguments(options: &BTreeMap<String, String>) -> Vec<String> {
    let flag = |(key, value): (&String, &String)| match &**key {
        "url" => None,
        "read-only" | "cache" | "anonymous" => truth(value)?.then(|| format!("--{key}")),
        _ => Some(format!("--{key}={value}")),
    };
    let mut arguments = vec!["mount".to_string(), "--allow-other".into()];
    arguments.extend(options.iter().filter_map(flag));
    arguments.extend(["--".into(), options.get("url").cloned().unwrap_or_default()]);
    arguments
}

/// As Docker reads one; a key without a value is true.
pub(crate) fn truth(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "" | "1" | "t" | "true" | "yes" => Some(true),
        "0" | "f" | "false" | "no" => Some(false),
        _ => None,
    }
}

pub(crate) fn octal(text: &str, most: u16) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8).ok().filter(|&it| it <= most)
}

/// Options end up in command lines, in Docker's records and in rendered configs.
pub(crate) fn without_secret(key: &str, value: &str) -> Result<String, String> {
    const WORDS: [&str; 7] =
        ["secret", "password", "passwd", "token", "accesskey", "accountkey", "apikey"];
    let is_secret = |key: &str| {
        let key = key.to_ascii_lowercase().replace(['-', '_', '.'], "");
        ["pass", "key"].contains(&&*key)
            || WORDS.iter().any(|word| key.contains(word)) && !key.ends_with("file")
    };
    let mut inner_keys = value.split(',').filter_map(|it| Some(it.split_once('=')?.0));
    let has_login = split_scheme(value).is_some_and(|(scheme, rest)| {
        let before_host = rest.rsplit_once('@').map_or("", |it| it.0);
        before_host.split('/').next().is_some_and(|it| it.contains(':'))
            || scheme.starts_with("http") && rest.contains('?')
    });
    match is_secret(key) || has_login || !is_url(value) && inner_keys.any(is_secret) {
        true => {
            Err(format!("{key} holds a secret, which must stay in the host's environment or files"))
        }
        false => Ok(value.into()),
    }
}
