//! Tells from what a folder holds which dataset it is.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use forebay_store::{File, Folder, Kind, Location, Stop, Wanted};

use super::names::{
    COMPRESSED, IMAGES, OTHER_IMAGES, PACK_INDEX, SPLITS, UNFINISHED_PACK, format_of,
    has_extension, is_junk,
};
use super::{Found, unfinished};
use crate::Format;
use crate::error::{Outcome, refuse};

pub(super) fn of_folder(root: &Location, format: Option<Format>, stop: &Stop) -> Outcome<Found> {
    let is_wanted = |name: &OsStr| {
        [IMAGES, OTHER_IMAGES, COMPRESSED].iter().any(|known| has_extension(name, known))
            || format_of(name).is_some()
            || name == "batches.meta.txt"
    };
    let wanted = Wanted { entry: &|name| !is_junk(name), file: &is_wanted, depth: usize::MAX };
    let listing = match root.list(wanted, stop) {
        Ok(listing) => listing,
        // A web server cannot list, yet can serve a pack.
        Err(error) => match root
            .join(PACK_INDEX)
            .stat(stop)
            .ok()
            .flatten()
            .filter(|_| error.kind != Kind::Unavailable)
        {
            Some(index) => return Ok(Found::new(Format::Pack, root.clone(), vec![index])),
            None => return Err(error.into()),
        },
    };
    let (images, others): (Vec<_>, Vec<_>) =
        listing.files().partition(|it| has_extension(&it.1.name, IMAGES));
    let named =
        |name: &str| others.iter().find(|it| it.1.name == name).map(|&it| listing.object(it));
    if let Some(marker) = named(UNFINISHED_PACK) {
        return unfinished(&marker);
    }
    let at_top = named(PACK_INDEX).filter(|it| it.location.parent().path() == root.path());
    let is_pack = format == Some(Format::Pack) || format.is_none() && images.is_empty();
    match at_top {
        Some(index) if is_pack => return Ok(Found::new(Format::Pack, root.clone(), vec![index])),
        _ if format == Some(Format::Pack) => refuse!("it has no {PACK_INDEX}, so it is no pack"),
        _ => {}
    }

    let of_format = |format| {
        let is_cifar = |name: &OsStr| name.to_string_lossy().starts_with("data_batch");
        let is_it = move |name: &OsStr| match format {
            Format::Tokens => has_extension(name, &["bin", "npy"]),
            _ => format_of(name) == Some(format) && (format != Format::Cifar10 || is_cifar(name)),
        };
        others.iter().copied().filter(move |it| is_it(&it.1.name))
    };
    let containers = [Format::WebDataset, Format::Parquet, Format::Npy, Format::Cifar10];
    let largest =
        containers.into_iter().max_by_key(|&it| of_format(it).map(|it| it.1.size).sum::<u64>());
    let largest = largest.expect("there are four");
    // Shards often lie beside a few pictures, and images beside the archive that they came in.
    let count = of_format(largest).count();
    let chosen =
        format.unwrap_or(if count > 0 && images.len() <= count { largest } else { Format::Folder });
    let mut found =
        Found::new(chosen, root.clone(), of_format(chosen).map(|it| listing.object(it)).collect());
    if format.is_none() && count > 0 && !images.is_empty() {
        let [ours, other] =
            if chosen == largest { [largest, Format::Folder] } else { [Format::Folder, largest] };
        let (ours, other) = (ours.name(), other.name());
        found.warnings.push(format!(
            "its format is taken to be {ours:?}, but could be {other:?}; pass format="
        ));
    }
    if chosen == Format::Folder {
        let unread = others
            .iter()
            .find(|it| describes_images(it.0, it.1))
            .filter(|_| format.is_none())
            .map(|it| it.0.path.join(&it.1.name));
        found.warnings.extend(
            unread.map(|it| format!("{} is not read; open that file to use it", it.display())),
        );
        if let (true, Some(other)) =
            (images.is_empty(), others.iter().find(|it| !has_extension(&it.1.name, OTHER_IMAGES)))
        {
            let advice = if has_extension(&other.1.name, COMPRESSED) { "unpack" } else { "name" };
            refuse!(
                "it holds no images or shards; {advice} the file that you mean, such as {}",
                other.0.path.join(&other.1.name).display()
            );
        }
        return Ok(Found { listing: Some(listing), ..found });
    }
    if found.files.is_empty() {
        refuse!("it holds no file of the format {:?}", chosen.name());
    }
    refuse_mixed_splits(&found)?;
    found.annotations.extend(named("batches.meta.txt").filter(|_| chosen == Format::Cifar10));
    Ok(found)
}

/// Whether a file looks like the annotations of the images around it.
fn describes_images(folder: &Folder, file: &File) -> bool {
    let stem = || Path::new(&file.name).with_extension("");
    match format_of(&file.name) {
        Some(Format::Coco) => {
            folder.path.ends_with("annotations") || has_extension(stem(), &["coco"])
        }
        Some(Format::Csv | Format::Jsonl) => stem() == Path::new("metadata"),
        _ => false,
    }
}

/// Training on the test set must not be one forgotten word away.
fn refuse_mixed_splits(found: &Found) -> Outcome<()> {
    let split = |file| {
        let name = found.name_of(file).to_string_lossy().to_lowercase();
        let mut words = name.rsplit(|it: char| !it.is_alphabetic());
        words.find_map(|word| SPLITS.iter().copied().find(|&split| split == word))
    };
    let splits: BTreeSet<_> = found.files.iter().filter_map(split).collect();
    if splits.len() > 1 {
        let first =
            found.name_of(found.files.iter().find(|it| split(it).is_some()).expect("some have"));
        let splits = Vec::from_iter(splits).join(", ");
        refuse!(
            "it holds several splits ({splits}); name the files of one, such as {}, with * or braces for several",
            first.display()
        );
    }
    Ok(())
}
