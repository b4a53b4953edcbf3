//! The devices that a node has.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;
use serde::Serialize;

/// The time over which makers state a drive's writes per day.
pub(super) const WARRANTY_YEARS: f64 = 5.0;
pub(super) const DAYS_A_YEAR: f64 = 365.25;

#[derive(Clone, Copy, Debug, Serialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Qlc,
    Tlc,
    Slc,
    Memory,
}

const KINDS: [Kind; 4] = [Kind::Qlc, Kind::Tlc, Kind::Slc, Kind::Memory];

/// `KIND[,capacity=4TB][,endurance=1DWPD|7PB][,bandwidth=3GB/s][,path=/mnt/a]`.
#[derive(Clone, Debug, Serialize)]
pub struct Device {
    pub(super) kind: Kind,
    pub(super) path: String,
    pub(super) capacity: u64,
    /// The bytes that it is rated to take in its life. Memory does not wear.
    pub(super) endurance: Option<f64>,
    /// Bytes a second.
    pub(super) bandwidth: u64,
}

impl Device {
    /// One of each kind.
    pub fn presets() -> Vec<Self> {
        KINDS.map(|kind| kind.to_string().parse().expect("it is a kind")).into()
    }
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut fields = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        let name = fields.next().unwrap_or_default().to_lowercase();
        let kind = KINDS.into_iter().find(|it| it.to_string() == name.trim_start_matches("kind="));
        let kind = kind.ok_or("it must begin with qlc, tlc, slc or memory")?;
        // Round figures for data-centre drives, and not those of any product.
        let (mut capacity, mut endurance, mut bandwidth) = match kind {
            Kind::Qlc => ("30TB", Some("0.5DWPD"), "3GB"),
            Kind::Tlc => ("8TB", Some("3DWPD"), "5GB"),
            Kind::Slc => ("800GB", Some("50DWPD"), "6GB"),
            Kind::Memory => ("64GB", None, "20GB"),
        };
        let mut path =
            if kind == Kind::Memory { "/dev/shm".into() } else { format!("/mnt/{kind}") };
        for field in fields {
            match field.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
                Some(("capacity", value)) => capacity = value,
                Some(("endurance", value)) => endurance = Some(value),
                Some(("bandwidth", value)) => bandwidth = value.trim_end_matches("/s"),
                Some(("path", value)) if value.starts_with('/') => path = value.into(),
                Some(("path", value)) => return Err(format!("the path {value:?} is not absolute")),
                _ => {
                    return Err(format!(
                        "{field:?} is not capacity=, endurance=, bandwidth= or path="
                    ));
                }
            }
        }
        let (capacity, bandwidth) = (size("capacity", capacity)?, size("bandwidth", bandwidth)?);
        let endurance = endurance.map(|text| rated_bytes(text, capacity)).transpose()?;
        Ok(Self { kind, path, capacity, endurance, bandwidth })
    }
}

/// A bare number is refused: whoever types `capacity=4` does not mean four bytes.
fn size(name: &str, text: &str) -> Result<u64, String> {
    let size = text.parse::<ByteSize>().ok().filter(|it| it.0 > 0 && text.parse::<f64>().is_err());
    size.map(|it| it.0).ok_or_else(|| format!("the {name} {text:?} is no size such as 4TB"))
}

fn rated_bytes(text: &str, capacity: u64) -> Result<f64, String> {
    let text = text.to_uppercase();
    let rated = match text.strip_suffix("DWPD") {
        Some(writes) => (writes.trim().parse::<f64>().ok())
            .map(|it| it * capacity as f64 * DAYS_A_YEAR * WARRANTY_YEARS),
        None => size("endurance", text.trim_end_matches('W')).ok().map(|it| it as f64),
    };
    let rated = rated.filter(|it| it.is_finite() && *it > 0.0);
    rated.ok_or_else(|| format!("the endurance {text:?} is neither like 3DWPD nor like 600TBW"))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
