//! The image folder format: `ROOT/CLASS/**/IMAGE`, in torchvision's order, or images with no classes.

mod walk;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use arrow_array::builder::LargeStringBuilder;
use walk::{EXTENSIONS, Folder, Walk};

use crate::Error;
use crate::index::Index;

const SPLIT_NAMES: &[&str] =
    &["train", "training", "val", "valid", "validation", "test", "testing"];

pub(crate) fn index(
    source: &Path,
    classes: Option<Vec<String>>,
    interrupt: &AtomicBool,
) -> Result<Index, Error> {
    let refuse = |cause: String| Error::NotADataset { path: source.into(), cause };
    if source.to_string_lossy().contains("://") {
        return Err(refuse("only local folders are supported".into()));
    }
    let root =
        std::path::absolute(source).map_err(|cause| Error::List { path: source.into(), cause })?;
    if root.is_file() {
        return Err(refuse("it is a file; name the folder that holds the class folders".into()));
    }
    let mut folders = Walk { root: &root, interrupt }.run()?;
    // torchvision compares paths as text, not by component. The root comes first.
    folders.sort_unstable_by(|a, b| {
        (class(a), a.path.as_os_str()).cmp(&(class(b), b.path.as_os_str()))
    });

    let mut warnings = warnings(&folders);
    if folders.iter().all(|folder| folder.images.is_empty()) {
        let cause = format!("it holds no file that ends in .{}", EXTENSIONS.join(", ."));
        return Err(refuse([vec![cause], warnings].concat().join("; ")));
    }
    if folders[1..].iter().all(|folder| folder.images.is_empty()) {
        if classes.is_some() {
            return Err(refuse(
                "classes were given, but its images are not in class folders".into(),
            ));
        }
        return Ok(Index { warnings, ..build(&root, &folders[..1], Vec::new()) });
    }

    let loose = folders[0].images.iter().map(|file| file.name.clone().into());
    warnings.extend(left_out("images that are in no class folder", loose));
    let folders = &folders[1..];
    let mut found: Vec<String> =
        folders.iter().map(|f| class(f).to_string_lossy().into()).collect();
    found.dedup();
    if found.len() > 1 && found.iter().all(|name| SPLIT_NAMES.contains(&&*name.to_lowercase())) {
        warnings.push(format!(
            "its classes are {}; did you mean to open one of them?",
            found.join(", ")
        ));
    }
    let given = classes.is_some();
    let classes = classes.unwrap_or(found);
    let labels = labels(&classes);
    if let Some(name) = classes.iter().enumerate().find(|(at, name)| labels[name.as_str()] != *at) {
        let place = if given { "in classes" } else { "as a folder's name, which is not Unicode" };
        return Err(refuse(format!("{:?} stands twice {place}", name.1)));
    }
    let mut in_use =
        folders.iter().filter(|f| !f.images.is_empty()).map(|f| class(f).to_string_lossy());
    if let Some(name) = in_use.find(|name| !labels.contains_key(&**name)) {
        let shown = classes[..classes.len().min(10)].join(", ");
        let more = if classes.len() > 10 { ", ..." } else { "" };
        return Err(refuse(format!(
            "its folder {name:?} is not among the classes given ({shown}{more})"
        )));
    }
    Ok(Index { warnings, ..build(&root, folders, classes) })
}

fn class(folder: &Folder) -> &OsStr {
    folder.path.iter().next().unwrap_or_default()
}

fn labels(classes: &[String]) -> HashMap<&str, usize> {
    classes.iter().map(String::as_str).zip(0..).collect()
}

fn build(root: &Path, folders: &[Folder], classes: Vec<String>) -> Index {
    let len = folders.iter().map(|folder| folder.images.len()).sum();
    let mut keys = LargeStringBuilder::with_capacity(len, 0);
    let mut exact_paths = HashMap::new();
    let (mut sizes, mut versions) = (Vec::with_capacity(len), Vec::with_capacity(len));
    let (label_of, mut row_labels) = (labels(&classes), Vec::new());
    for folder in folders {
        let prefix: String = folder.path.iter().map(|part| part.to_string_lossy() + "/").collect();
        let is_unicode = folder.path.to_str().is_some();
        for file in &folder.images {
            if !is_unicode || file.name.to_str().is_none() {
                exact_paths.insert(sizes.len(), folder.path.join(&file.name));
            }
            keys.write_str(&prefix).expect("a builder takes any text");
            keys.append_value(file.name.to_string_lossy());
            sizes.push(file.size);
            versions.push(file.version);
        }
        if let Some(&label) = label_of.get(&*class(folder).to_string_lossy()) {
            row_labels.resize(sizes.len(), label as i64);
        }
    }
    Index {
        root: root.into(),
        keys: keys.finish(),
        exact_paths,
        sizes: sizes.into(),
        versions: versions.into(),
        labels: (!classes.is_empty()).then(|| row_labels.into()),
        classes,
        warnings: Vec::new(),
    }
}

fn warnings(folders: &[Folder]) -> Vec<String> {
    let warning = |what, names: fn(&Folder) -> &[OsString]| {
        left_out(what, folders.iter().flat_map(|f| names(f).iter().map(|name| f.path.join(name))))
    };
    let warnings = [
        warning("images of unsupported formats", |folder| &folder.other_images),
        warning("links that lead back to a folder above them", |folder| &folder.circular_links),
        warning("links that lead nowhere", |folder| &folder.broken_links),
    ];
    warnings.into_iter().flatten().collect()
}

fn left_out(what: &str, paths: impl Iterator<Item = std::path::PathBuf>) -> Option<String> {
    let paths: Vec<_> = paths.collect();
    let first = paths.iter().min()?;
    Some(format!("{what} are left out: {}, such as {}", paths.len(), first.display()))
}
