//! `{000..099}`, `{a,b}` and `*` in the names of files.

use std::path::PathBuf;

use globset::GlobBuilder;

use super::Wanted;
use crate::error::Cause;
use crate::{Error, Kind, Location, Object, Stop};

const MOST_NAMES: usize = 1_000_000;

/// The files that a pattern names, in its order; none if `pattern` is a plain path.
/// Every name that braces spell out must exist, and a `*` must match something.
pub fn expand(pattern: &Location, stop: &Stop) -> Result<Option<Vec<Object>>, Error> {
    let is_plain = |location: &Location| !location.path().to_string_lossy().contains(['{', '*']);
    if is_plain(pattern) || !pattern.is_remote() && pattern.path().exists() {
        return Ok(None);
    }
    let mut root = pattern.parent();
    while !is_plain(&root) {
        root = root.parent();
    }
    let below = pattern.below(&root).expect("it is an ancestor").to_string_lossy();
    let failed = |cause: Cause| cause.of("open", pattern);
    let names = braces(&below).map_err(failed)?;
    if below.contains('*') {
        return stars(&root, &names, stop)?.map(Some).map_err(failed);
    }
    let files: Vec<_> = names.iter().map(|name| root.join(name)).collect();
    let found = Location::stat_all(&files, stop)?.into_iter().zip(files);
    let object = |(found, location): (Option<_>, Location)| {
        let (size, version) = found.ok_or_else(|| Cause::missing().of("open", &location))?;
        Ok(Object { location, size, version })
    };
    found.map(object).collect::<Result<_, _>>().map(Some)
}

fn stars(
    root: &Location,
    names: &[String],
    stop: &Stop,
) -> Result<Result<Vec<Object>, Cause>, Error> {
    let depth =
        |name: &String| if name.contains("**") { usize::MAX } else { name.matches('/').count() };
    let depth = names.iter().map(depth).max().unwrap_or(0);
    let entry = &|name: &std::ffi::OsStr| !name.as_encoded_bytes().starts_with(b".");
    let listing = root.list(Wanted { entry, file: &|_| true, depth }, stop)?;
    let paths: Vec<PathBuf> =
        listing.files().map(|(folder, file)| folder.path.join(&file.name)).collect();
    let matches = |name: &String| {
        let literal_parts: Vec<_> = name.split('*').map(globset::escape).collect();
        let glob = GlobBuilder::new(&literal_parts.join("*")).literal_separator(true).build();
        let glob = glob.map_err(Cause::invalid)?.compile_matcher();
        let files = listing.files().zip(&paths).filter(|(_, path)| glob.is_match(path));
        let objects: Vec<_> = files.map(|(file, _)| listing.object(file)).collect();
        match objects.is_empty() {
            true => Err(Cause(Kind::NotFound, format!("no file matches {name}"))),
            false => Ok(objects),
        }
    };
    Ok(names.iter().map(matches).collect::<Result<Vec<_>, _>>().map(|lists| lists.concat()))
}

fn braces(pattern: &str) -> Result<Vec<String>, Cause> {
    let too_many = || Cause::invalid(format!("it names more than {MOST_NAMES} files"));
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, opened)) = rest.split_once('{') {
        let (inside, after) =
            opened.split_once('}').ok_or_else(|| Cause::invalid("a { is not closed"))?;
        let choices: Vec<String> = match inside.split_once("..") {
            Some((first, last)) => {
                let (Ok(from), Ok(to)) = (first.parse::<usize>(), last.parse::<usize>()) else {
                    return Err(Cause::invalid(format!("{{{inside}}} is not a range of numbers")));
                };
                if to < from {
                    return Err(Cause::invalid(format!("{{{inside}}} runs backwards")));
                }
                let is_padded = first.len() > 1 && first.starts_with('0');
                let width = if is_padded { first.len().max(last.len()) } else { 0 };
                (from..=to).take(MOST_NAMES + 1).map(|number| format!("{number:0width$}")).collect()
            }
            None if inside.contains(',') => inside.split(',').map(String::from).collect(),
            None => vec![format!("{{{inside}}}")],
        };
        if names.len() * choices.len() > MOST_NAMES {
            return Err(too_many());
        }
        let with_each = |name| choices.iter().map(move |choice| format!("{name}{before}{choice}"));
        (names, rest) = (names.iter().flat_map(with_each).collect(), after);
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

#[cfg(test)]
mod tests {
    use super::braces;

    #[test]
    fn braces_expand_as_in_a_shell() {
        let names = |pattern| braces(pattern).map(|names| names.join(" ")).map_err(|it| it.1);
        assert_eq!(names("a{08..10}.tar").as_deref(), Ok("a08.tar a09.tar a10.tar"));
        assert_eq!(names("{x,y}/{9..10}{z}").as_deref(), Ok("x/9{z} x/10{z} y/9{z} y/10{z}"));
        assert!(names("{0..99999}{0..99999}").is_err_and(|it| it.contains("more than")));
        assert!(names("{0..99999999999999}").is_err_and(|it| it.contains("more than")));
        assert!(names("{1..").is_err_and(|it| it.contains("not closed")));
    }
}
