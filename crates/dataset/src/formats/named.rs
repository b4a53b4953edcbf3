//! Finds the files that a manifest or an annotation file names.

use forebay_store::Location;

use super::{Build, count_and_example};
use crate::error::{Outcome, refuse};
use crate::index::Rows;

/// How many names are tried in each likely folder.
const PROBES: usize = 4;

/// A path as people write it, with forward slashes and no leading `./`.
pub(super) fn clean_path(path: &str) -> String {
    let path = path.trim();
    if path.contains("://") {
        path.into()
    } else {
        path.replace('\\', "/").trim_start_matches("./").into()
    }
}

pub(super) struct Named {
    /// For each name, its object and size.
    objects: Vec<(u32, u64)>,
    pub warning: Option<String>,
}

impl Named {
    /// Adds an object for each name. They start from the folder of `describer` or, if they are not
    /// there, from the one of `nearby` that has them. A missing file stays a sample, which fails.
    pub fn find(
        build: &mut Build,
        describer: &Location,
        names: &[String],
        nearby: &[String],
    ) -> Outcome<Self> {
        let prefix = match build.found.is_root_given {
            true => String::new(),
            false => {
                let folder = describer.parent();
                let own = folder
                    .below(&build.found.root)
                    .map_or_else(|| folder.to_string().into(), std::path::Path::to_owned);
                let own = own.join("").to_string_lossy().into_owned();
                likely_folder(build, &own, names, nearby)?
            }
        };
        let names: Vec<_> = names.iter().map(|name| prefixed(&prefix, name)).collect();
        let files = locate(build, &names)?;
        let found = Location::stat_all(&files, build.stop)?;
        if let Some(first) = files.first().filter(|_| found.iter().all(Option::is_none)) {
            refuse!(
                "none of the files that it names exists, such as {first}; \
                 open the folder that they start from, and pass this file as annotations"
            );
        }
        let missing = files.iter().zip(&found).filter(|it| it.1.is_none()).map(|it| it.0);
        let warning =
            count_and_example("named files that are missing, and so are bad samples", missing);
        let object = |(name, found): (&String, Option<_>)| {
            let (size, version) = found.unwrap_or_default();
            (build.writer.add_object(name.as_ref(), size, &version, 0), size)
        };
        Ok(Self { objects: names.iter().zip(found).map(object).collect(), warning })
    }

    pub fn push(&self, number: usize, key: &str, rows: &mut Rows) {
        let (object, size) = self.objects[number];
        rows.push(key, object, [Some((0, size))]);
    }
}

fn prefixed(prefix: &str, name: &str) -> String {
    if name.starts_with('/') || name.contains("://") {
        name.into()
    } else {
        format!("{prefix}{name}")
    }
}

fn locate(build: &Build, names: &[String]) -> Outcome<Vec<Location>> {
    let locate = |name: &String| build.stores.resolve(&build.found.root, name.as_ref());
    Ok(names.iter().map(locate).collect::<Result<_, _>>()?)
}

fn likely_folder(build: &Build, own: &str, names: &[String], nearby: &[String]) -> Outcome<String> {
    let has_them = |prefix: &str| -> Outcome<bool> {
        let probes = names.iter().step_by(names.len().div_ceil(PROBES).max(1));
        let probes: Vec<_> = probes.map(|name| prefixed(prefix, name)).collect();
        Ok(Location::stat_all(&locate(build, &probes)?, build.stop)?.iter().any(Option::is_some))
    };
    if has_them(own)? {
        return Ok(own.into());
    }
    let mut fitting = Vec::new();
    for prefix in nearby.iter().map(|folder| format!("{own}{folder}/")) {
        // A guess may well be forbidden.
        if !fitting.contains(&prefix) && has_them(&prefix).unwrap_or(false) {
            fitting.push(prefix);
        }
    }
    if let [one, other, ..] = &fitting[..] {
        refuse!(
            "its files are in both {one} and {other}; open the right folder, and pass this file as annotations"
        );
    }
    Ok(fitting.pop().unwrap_or(own.into()))
}
