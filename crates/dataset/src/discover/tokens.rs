//! Finds files of tokens, and the indexes beside them.

use std::ffi::OsStr;
use std::path::Path;

use forebay_store::{Location, Object, Stop};

use super::{Found, files_at, has_extension, of_files, of_folder};
use crate::Format;
use crate::error::{Outcome, refuse};

/// Megatron names a pair of files by what comes before `.bin` and `.idx`.
pub(super) fn of_tokens(sources: &[Location], stop: &Stop) -> Outcome<Found> {
    let beside = |file: &Location, name: &OsStr, extension| {
        file.parent().join(Path::new(name).with_added_extension(extension))
    };
    let stem = |file: &Location| file.path().file_stem().unwrap_or_default().to_owned();
    let (mut files, mut folder) = (Vec::new(), None);
    for source in sources {
        let is_index = has_extension(source.name(), &["idx"]);
        let source = &if is_index { beside(source, &stem(source), "bin") } else { source.clone() };
        let paired = || beside(source, source.name(), "bin").stat(stop).ok().flatten();
        files.extend(match files_at(source, stop)?.or_else(|| Some(vec![paired()?])) {
            Some(named) => named,
            None => {
                folder = folder.or(files.is_empty().then(|| source.clone()));
                of_folder(source, Some(Format::Tokens), stop)?.files
            }
        });
    }
    files.retain(|it| !has_extension(it.location.name(), &["idx"]));
    if files.is_empty() {
        refuse!("it has only .idx files, which hold no tokens");
    }
    let paired =
        files.iter().map(|it| &it.location).filter(|it| has_extension(it.name(), &["bin"]));
    let indexes: Vec<_> = paired.map(|it| beside(it, &stem(it), "idx")).collect();
    let found = Location::stat_all(&indexes, stop)?.into_iter().zip(indexes);
    let annotations = found
        .filter_map(|(it, location)| it.map(|(size, version)| Object { location, size, version }));
    let found = of_files(&sources[0], files, Some(Format::Tokens))?;
    Ok(Found { annotations: annotations.collect(), root: folder.unwrap_or(found.root), ..found })
}
