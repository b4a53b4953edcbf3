//! One level of a remote store at a time.

use futures::{StreamExt, TryStreamExt};
use opendal::{Lister, Metadata, Operator};

use super::{Bucket, version};
use crate::Kind;
use crate::browse::{Entry, PAGE};
use crate::error::Cause;

#[derive(Default)]
pub(crate) struct RemotePages(Option<Lister>);

fn entry(name: &str, metadata: &Metadata) -> Entry {
    Entry {
        name: name.into(),
        file: metadata.is_file().then(|| (metadata.content_length(), version(metadata))),
        modified: metadata.last_modified().map(Into::into),
    }
}

async fn take_page(lister: &mut Lister) -> opendal::Result<Vec<opendal::Entry>> {
    lister.take(PAGE).try_collect().await
}

impl Bucket {
    pub(crate) async fn page(
        &self,
        folder: &str,
        pages: &mut RemotePages,
    ) -> Result<(Vec<Entry>, bool), Cause> {
        let prefix = format!("{folder}/");
        let first = async |operator: Operator| {
            let mut lister = operator.lister(&prefix).await?;
            take_page(&mut lister).await.map(|page| (lister, page))
        };
        let page = match &mut pages.0 {
            _ if !self.can_list() => {
                return Err(Cause::invalid("a web server's folders cannot be listed"));
            }
            Some(lister) => take_page(lister).await?,
            None => {
                let (lister, page) = self.run(first).await?;
                pages.0 = Some(lister);
                page
            }
        };
        let below = |it: &opendal::Entry| {
            let name = it.path().strip_prefix(prefix.trim_start_matches('/'))?;
            Some(entry(name.strip_suffix('/').unwrap_or(name), it.metadata()))
        };
        Ok((page.iter().filter_map(below).collect(), page.len() < PAGE))
    }

    pub(crate) async fn entry(&self, path: &str) -> Result<Option<Entry>, Cause> {
        let (name, prefix) = (path.rsplit('/').next().unwrap_or(path), format!("{path}/"));
        let file = self.run(async |operator| operator.stat(path).await);
        let below = self
            .run(async |operator| operator.lister_with(&prefix).limit(1).await?.try_next().await);
        match futures::future::join(file, below).await {
            (_, Ok(Some(_))) => Ok(Some(Entry { name: name.into(), file: None, modified: None })),
            // A bucket may let its files be read, yet not listed.
            (_, Err(cause)) if !matches!(cause.0, Kind::Denied | Kind::NotFound) => Err(cause),
            (file, _) => Ok(Some(entry(name, &file?))),
        }
    }

    pub(crate) async fn create_folder(&self, path: &str) -> Result<(), Cause> {
        self.check_writable()?;
        self.run(async |operator| operator.create_dir(&format!("{path}/")).await).await
    }
}
