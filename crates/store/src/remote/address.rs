//! The part of a URL that picks the store.

use percent_encoding::percent_decode_str;

use crate::error::Cause;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Service {
    S3,
    Gcs,
    Azure,
    Oss,
    WebHdfs,
    HuggingFace,
    Http,
}

const SCHEMES: [(&str, Service); 8] = [
    ("s3", Service::S3),
    ("gs", Service::Gcs),
    ("az", Service::Azure),
    ("oss", Service::Oss),
    ("webhdfs", Service::WebHdfs),
    ("hf", Service::HuggingFace),
    ("https", Service::Http),
    ("http", Service::Http),
];

pub(crate) struct Address {
    pub service: Service,
    pub scheme: &'static str,
    /// A bucket, a container, a host, or a repository with its kind and revision.
    pub name: String,
    /// What stood before an `@` in front of a host.
    pub user: Option<String>,
    pub query: Option<String>,
}

impl Address {
    /// Returns the address and the path within it.
    pub fn parse(scheme: &str, rest: &str) -> Result<(Self, String), Cause> {
        let Some(&(scheme, service)) = SCHEMES.iter().find(|it| it.0.eq_ignore_ascii_case(scheme))
        else {
            let known = SCHEMES.map(|it| it.0).join("://, ");
            return Err(Cause::invalid(format!("a URL starts with {known}:// or vol://")));
        };
        let (rest, query) = match rest.split_once('?') {
            Some((rest, query)) if service == Service::Http => (rest, Some(query.into())),
            _ => (rest, None),
        };
        let name_parts = match service {
            Service::HuggingFace
                if rest.starts_with("datasets/") || rest.starts_with("spaces/") =>
            {
                3
            }
            Service::HuggingFace => 2,
            _ => 1,
        };
        let end = rest.match_indices('/').nth(name_parts - 1).map_or(rest.len(), |it| it.0);
        let (name, path) = (&rest[..end], rest[end..].trim_matches('/'));
        let (user, name) = match name.rsplit_once('@') {
            Some((user, host)) if matches!(service, Service::Http | Service::WebHdfs) => {
                (Some(decoded(user)), host)
            }
            Some(_) if service != Service::HuggingFace => {
                return Err(Cause::invalid("credentials come from the environment, not the URL"));
            }
            _ => (None, name),
        };
        if name.split('/').filter(|part| !part.is_empty()).count() != name_parts {
            let what = if name_parts > 1 { "repository as OWNER/NAME" } else { "bucket or host" };
            return Err(Cause::invalid(format!("it names no {what}")));
        }
        let path = if service == Service::Http { decoded(path) } else { path.into() };
        Ok((Self { service, scheme, name: name.into(), user, query }, path))
    }

    /// Tells stores apart. It may hold secrets.
    pub fn identity(&self) -> String {
        let [user, query] = [&self.user, &self.query].map(|it| it.as_deref().unwrap_or_default());
        format!("{}://{user}@{}?{query}", self.scheme, self.name)
    }
}

pub(super) fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// A URL without the parts that may be secret.
pub(crate) fn redacted(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let rest = rest.split('?').next().unwrap_or_default();
    // A password may hold slashes, so everything up to the last `@` goes.
    let shown = rest.rsplit('@').next().filter(|_| scheme != "hf").unwrap_or(rest);
    format!("{scheme}://{shown}")
}
