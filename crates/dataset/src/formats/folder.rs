//! The image folder format: `ROOT/CLASS/**/IMAGE`, in torchvision's order, or images with no classes.

use std::borrow::Cow;
use std::ffi::OsString;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use forebay_store::{File, Folder};

use super::labels::Classes;
use super::{Build, count_and_example};
use crate::discover::{IMAGES, OTHER_IMAGES, SPLITS, has_extension};
use crate::error::{Outcome, refuse};
use crate::index::{BATCH_ROWS, Rows};
use crate::{Format, Meta};

pub(super) fn build(build: &mut Build) -> Outcome<Meta> {
    let all = &build.found.listing.as_ref().expect("a folder has been listed").folders;
    let mut warnings = warnings(all);
    let (folders, classes) = if all[1..].iter().any(has_images) {
        let loose = images(&all[0]).map(|file| file.name.display());
        warnings
            .extend(count_and_example("images that are in no class folder are left out", loose));
        (&all[1..], Some(classes(&all[1..], build.classes, &mut warnings)?))
    } else if !has_images(&all[0]) {
        let cause = format!("it holds no file that ends in .{}", IMAGES.join(", ."));
        refuse!("{}", [vec![cause], warnings].concat().join("; "));
    } else if build.classes.is_some() {
        refuse!("classes were given, but its images are not in class folders");
    } else {
        (&all[..1], None)
    };

    let (mut rows, mut labels, mut name) = (Rows::new(&["image"]), Vec::new(), OsString::new());
    let finish = |rows: &mut Rows, labels: &mut Vec<i64>| {
        let labels = Arc::new(Int64Array::from(std::mem::take(labels))) as ArrayRef;
        rows.finish(classes.is_some().then(|| ("label".into(), labels)))
    };
    for folder in folders.iter().filter(|folder| has_images(folder)) {
        let label = classes.as_ref().map_or(Ok(0), |it| it.label("its folder", &class(folder)))?;
        let prefix = folder.path.join("");
        for file in images(folder) {
            name.clear();
            name.extend([prefix.as_os_str(), &file.name]);
            let object = build.writer.add_object(&name, file.size, &file.version, 0);
            rows.push(&name.to_string_lossy(), object, [Some((0, file.size))]);
            labels.push(label);
            if labels.len() == BATCH_ROWS {
                build.writer.add_rows(finish(&mut rows, &mut labels))?;
            }
        }
    }
    build.writer.add_rows(finish(&mut rows, &mut labels))?;
    Ok(Meta { warnings, ..Meta::images(Format::Folder, classes.map(|it| it.names)) })
}

fn images(folder: &Folder) -> impl Iterator<Item = &File> {
    folder.files.iter().filter(|file| has_extension(&file.name, IMAGES))
}

fn has_images(folder: &Folder) -> bool {
    images(folder).next().is_some()
}

fn class(folder: &Folder) -> Cow<'_, str> {
    folder.path.iter().next().unwrap_or_default().to_string_lossy()
}

fn classes(
    folders: &[Folder],
    given: Option<&[String]>,
    warnings: &mut Vec<String>,
) -> Outcome<Classes> {
    let mut tops: Vec<_> = folders.iter().filter_map(|folder| folder.path.iter().next()).collect();
    tops.dedup();
    let found: Vec<String> = tops.iter().map(|name| name.to_string_lossy().into()).collect();
    if found.len() > 1 && found.iter().all(|name| SPLITS.contains(&&*name.to_lowercase())) {
        warnings.push(format!(
            "its classes are {}; did you mean to open one of them?",
            found.join(", ")
        ));
    }
    match given {
        Some(given) => Classes::new(given.into(), "in classes"),
        None => Classes::new(found, "as a folder's name, which is not Unicode"),
    }
}

fn warnings(folders: &[Folder]) -> Vec<String> {
    let warning = |what: &str, names: fn(&Folder) -> Vec<&OsString>| {
        let paths =
            folders.iter().flat_map(|it| names(it).into_iter().map(|name| it.path.join(name)));
        let mut paths: Vec<_> = paths.collect();
        paths.sort_unstable();
        count_and_example(&format!("{what} are left out"), paths.iter().map(|path| path.display()))
    };
    let warnings = [
        warning("images of unsupported formats", |folder| {
            folder
                .files
                .iter()
                .map(|it| &it.name)
                .filter(|it| has_extension(it, OTHER_IMAGES))
                .collect()
        }),
        warning("links that lead back to a folder above them", |it| {
            it.circular_links.iter().collect()
        }),
        warning("links that lead nowhere", |it| it.broken_links.iter().collect()),
    ];
    warnings.into_iter().flatten().collect()
}
