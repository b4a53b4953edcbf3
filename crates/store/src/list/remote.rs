//! Listings of remote stores. Pages of one listing come one after the other, so folders are listed
//! side by side.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use opendal::Entry;

use super::{File, Folder, Wanted};
use crate::error::Cause;
use crate::remote::{Bucket, version};
use crate::{Error, Kind, Location, Version};

const PARALLEL_REQUESTS: usize = 32;
/// More folders than this are likely small, and one listing of them all takes fewer requests.
const MOST_FOLDERS_APART: usize = 25_000;
/// A folder with this many named files is listed; fewer are asked for one by one.
const LISTED_FROM: usize = 16;

pub(super) async fn list(
    bucket: &Bucket,
    root: &str,
    wanted: Wanted<'_>,
) -> Result<Vec<Folder>, Cause> {
    let below = |entry: &Entry| {
        Path::new(entry.path()).strip_prefix(root).unwrap_or("".as_ref()).to_owned()
    };
    let is_wanted = |path: &Path| path.iter().all(wanted.entry);
    let mut entries = bucket.list(root, false).await?;
    if entries.is_empty() {
        return Err(Cause(Kind::NotFound, "there is nothing at this URL".into()));
    }
    let subfolders: Vec<String> = (entries.iter())
        .filter(|it| it.metadata().is_dir() && wanted.depth > 0)
        .filter(|it| below(it).file_name().is_some() && is_wanted(&below(it)))
        .map(|it| it.path().trim_end_matches('/').into())
        .collect();
    if subfolders.len() > MOST_FOLDERS_APART {
        entries = bucket.list(root, true).await?;
    } else {
        let lists = stream::iter(&subfolders).map(|folder| bucket.list(folder, true));
        entries.extend(lists.buffer_unordered(PARALLEL_REQUESTS).try_concat().await?);
    }

    let mut folders = BTreeMap::from([(PathBuf::new(), Vec::new())]);
    for entry in entries {
        let (path, metadata) = (below(&entry), entry.metadata());
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { continue };
        if !is_wanted(&path) {
            continue;
        } else if metadata.is_dir() {
            folders.entry(path.components().collect()).or_default();
        } else if (wanted.file)(name) {
            let file = File {
                name: name.into(),
                size: metadata.content_length(),
                version: version(metadata),
            };
            folders.entry(parent.into()).or_default().push(file);
        }
    }
    let folder = |(path, mut files): (_, Vec<File>)| {
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Folder { path, files, ..Folder::default() }
    };
    Ok(folders.into_iter().map(folder).collect())
}

/// Fills in `found` for those of `files` that are remote.
pub(super) async fn stat_all(
    files: &[Location],
    found: &mut [Option<(u64, Version)>],
) -> Result<(), Error> {
    let mut groups: HashMap<_, (&Bucket, Vec<_>)> = HashMap::new();
    for (number, file) in files.iter().enumerate() {
        if let Location::Remote(bucket, path) = file {
            let folder = path.rsplit_once('/').map_or("", |it| it.0);
            let group = groups.entry((&bucket.identity, folder)).or_insert((bucket, Vec::new()));
            group.1.push((number, path.as_str()));
        }
    }
    let (crowded, mut single): (Vec<_>, Vec<_>) = (groups.into_iter())
        .map(|((_, folder), (bucket, named))| (bucket, folder, named))
        .partition(|(bucket, _, named)| bucket.can_list() && named.len() >= LISTED_FROM);

    let lists =
        stream::iter(crowded).map(async |group| (group.0.list(group.1, false).await, group));
    let mut lists = lists.buffer_unordered(PARALLEL_REQUESTS);
    while let Some((entries, group)) = lists.next().await {
        let entries = match entries {
            // A bucket may let its files be read, yet not listed.
            Err(Cause(Kind::Denied, _)) => {
                single.push(group);
                continue;
            }
            entries => entries.map_err(|cause| cause.of("list", group.0.url(group.1)))?,
        };
        let listed: HashMap<_, _> = entries.iter().map(|it| (it.path(), it.metadata())).collect();
        for (number, path) in group.2 {
            found[number] = listed.get(path).map(|it| (it.content_length(), version(it)));
        }
    }

    let named =
        single.iter().flat_map(|(bucket, _, named)| named.iter().map(move |it| (bucket, it)));
    let stats = stream::iter(named)
        .map(async |(bucket, &(number, path))| (number, bucket.stat(path).await));
    let mut stats = stats.buffer_unordered(2 * PARALLEL_REQUESTS);
    while let Some((number, stat)) = stats.next().await {
        found[number] = stat.map_err(|cause| cause.of("open", &files[number]))?;
    }
    Ok(())
}
