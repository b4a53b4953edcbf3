//! The advice as text, and the settings that follow it.

use std::collections::BTreeMap;
use std::fmt;

use super::{Advice, Device, Placed};
use crate::report::text::{bytes, table};
use crate::{Class, Printable};

/// Each variable, the class of what it moves, and its folder.
const VARIABLES: [(&str, Class, &str); 8] = [
    ("TMPDIR", Class::Scratch, "tmp"),
    ("HF_HOME", Class::Cache, "huggingface"),
    ("TORCH_HOME", Class::Cache, "torch"),
    ("TORCHINDUCTOR_CACHE_DIR", Class::Cache, "torchinductor"),
    ("TRITON_CACHE_DIR", Class::Cache, "triton"),
    ("TORCH_EXTENSIONS_DIR", Class::Cache, "torch_extensions"),
    ("CUDA_CACHE_PATH", Class::Cache, "ComputeCache"),
    ("WANDB_DIR", Class::Log, "logs"),
];

/// `classes` has every class, in their order.
fn folder(classes: &[Placed], class: Class, name: &str) -> String {
    format!("{}/{name}", classes[class as usize].path.trim_end_matches('/'))
}

pub(super) fn tiers(classes: &[Placed], memory: Option<&Device>) -> String {
    let line = |class: Class, path: String| {
        // JSON's strings are TOML's too.
        format!("{class} = {{ path = {} }}\n", serde_json::Value::from(path))
    };
    let on_flash = [Class::Cache, Class::Checkpoint, Class::Metadata];
    let lines = on_flash.map(|class| line(class, folder(classes, class, "forebay"))).concat();
    // Forebay's own scratch is its memory tier, which spills to the checkpoint tier by itself.
    let scratch =
        memory.map_or_else(|| folder(classes, Class::Scratch, "forebay"), |it| it.path.clone());
    format!("[tiers]\n{lines}{}", line(Class::Scratch, scratch))
}

pub(super) fn variables(classes: &[Placed]) -> BTreeMap<&'static str, String> {
    VARIABLES.map(|(variable, class, name)| (variable, folder(classes, class, name))).into()
}

pub(super) fn folders(classes: &[Placed]) -> BTreeMap<Class, String> {
    [Class::Dataset, Class::Checkpoint, Class::Log]
        .map(|class| (class, folder(classes, class, &format!("{class}s"))))
        .into()
}

fn rows<const N: usize>(head: [&str; N], body: impl Iterator<Item = [String; N]>) -> String {
    let body = body.map(|row| row.iter().map(|it| Printable(it).to_string()).collect());
    table(&[head.map(String::from).into()].into_iter().chain(body).collect::<Vec<_>>())
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let classes = self.classes.iter().map(|it| {
            let [peak, daily] = [it.peak_live_bytes, it.bytes_per_day as u64].map(bytes);
            [it.class.to_string(), it.device.to_string(), peak, daily, it.path.clone()]
        });
        let devices = self.devices.iter().map(|it| {
            let Device { kind, path, capacity, .. } = it.device.clone();
            let [peak, daily] = [it.peak_live_bytes, it.bytes_per_day as u64].map(bytes);
            let years = match it.years {
                None => "-".into(),
                Some(100.0..) => "over 100".into(),
                Some(years) => format!("{years:.1}"),
            };
            let writes = format!("{:.3}", it.drive_writes_per_day);
            [kind.to_string(), bytes(capacity), peak, daily, writes, years, path]
        });
        writeln!(f, "For {:.1} runs of the job a day:\n", self.runs_per_day)?;
        writeln!(
            f,
            "{}",
            rows(["class", "device", "peak live", "written a day", "path"], classes)
        )?;
        let head = ["device", "capacity", "peak live", "written a day", "DWPD", "years", "path"];
        writeln!(f, "{}", rows(head, devices))?;
        self.problems.iter().try_for_each(|it| writeln!(f, "Problem: {}.\n", Printable(it)))?;
        if let Some(it) = &self.write_amplification {
            writeln!(
                f,
                "Simulated write amplification, on a model of one full drive with {:.0}% spare:\n\
                 {:.2} with lifetimes mixed, {:.2} separated{}\n",
                100.0 * it.over_provisioning,
                it.mixed,
                it.separated,
                if it.mixed < 1.05 * it.separated {
                    ", so separating gains nothing here"
                } else {
                    ""
                },
            )?;
        }
        writeln!(f, "# forebay.toml\n{}\n# The job's environment", self.tiers)?;
        for (variable, path) in &self.variables {
            writeln!(f, "export {variable}={}", shlex::try_quote(path).map_err(|_| fmt::Error)?)?;
        }
        writeln!(f, "mkdir -p \"$TMPDIR\"\n\n# Folders to name in the job's own arguments")?;
        self.folders
            .iter()
            .try_for_each(|(class, path)| writeln!(f, "# {class}s: {}", Printable(path)))
    }
}
