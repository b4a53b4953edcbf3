//! Requests to a remote store, through OpenDAL.

mod address;
mod browse;
mod change;
mod connect;
mod error;
mod transport;

use std::future::Future;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use address::Service;
pub(crate) use address::{Address, redacted};
pub(crate) use browse::RemotePages;
use bytes::Bytes;
use forebay_tiers::{Network, Volume};
use futures::TryStreamExt;
use opendal::options::ReaderOptions;
use opendal::{
    BytesRange, Entry, ErrorKind, HttpTransporter, Metadata, OperationContext, Operator,
};
use transport::Transport;
pub(crate) use transport::{SIGNAL, Signal};

use crate::error::Cause;
use crate::{Error, Kind, Object, PerProcess, Stop, Version};

/// How long refused credentials are read anew, in case something is about to replace them.
const CREDENTIALS_PATIENCE: Duration = Duration::from_secs(15);
const CREDENTIALS_PAUSE: Duration = Duration::from_millis(250);
/// Starts the tag that stands in where a server tells no version. It never matches another listing.
const UNVERSIONED: &str = "?";

/// A bucket, a container, a host or a repository.
pub struct Bucket {
    address: Address,
    pub(crate) identity: String,
    volume: Volume,
    /// The volume's name, and its path in the bucket.
    alias: Option<(String, String)>,
    network: Network,
    has_answered: Arc<AtomicBool>,
    has_accepted: AtomicBool,
    connection: PerProcess<tokio::sync::Mutex<Option<Arc<Connection>>>>,
    /// Held for the first request, so that credentials are searched for once and not by each.
    first_request: PerProcess<tokio::sync::Mutex<()>>,
}

struct Connection {
    operator: Operator,
    is_anonymous: bool,
}

impl Bucket {
    pub(crate) fn new(
        address: Address,
        volume: Option<(&str, &Volume)>,
        path: &str,
        network: Network,
    ) -> Self {
        Self {
            identity: address.identity(),
            address,
            volume: volume.map(|it| it.1.clone()).unwrap_or_default(),
            alias: volume.map(|it| (it.0.into(), path.into())),
            network,
            has_answered: Arc::default(),
            has_accepted: AtomicBool::new(false),
            connection: PerProcess::new(),
            first_request: PerProcess::new(),
        }
    }

    pub(crate) fn url(&self, path: &str) -> String {
        let in_volume = self.alias.as_ref().and_then(|(name, root)| {
            let below = std::path::Path::new(path).strip_prefix(root).ok()?;
            Some(format!("vol://{name}/{}", below.display()))
        });
        let Address { scheme, name, .. } = &self.address;
        in_volume
            .unwrap_or_else(|| format!("{scheme}://{name}/{path}"))
            .trim_end_matches('/')
            .into()
    }

    pub(crate) fn can_list(&self) -> bool {
        self.address.service != Service::Http
    }

    /// The current connection, or a new one if that is the one which has `failed`.
    async fn connect(
        &self,
        failed: Option<&Arc<Connection>>,
        anonymous: bool,
    ) -> Result<Arc<Connection>, Cause> {
        let mut current = self.connection.get_or(Default::default).lock().await;
        if let Some(current) = &*current
            && !failed.is_some_and(|failed| Arc::ptr_eq(failed, current))
        {
            return Ok(current.clone());
        }
        let is_anonymous = anonymous || self.volume.anonymous;
        let (query, has_answered) = (self.address.query.clone(), self.has_answered.clone());
        let transport =
            HttpTransporter::new(Transport { network: self.network, query, has_answered });
        let context = OperationContext::new().with_http_transport(transport);
        let operator = connect::operator(self, is_anonymous).await?.with_context(context);
        Ok(current.insert(Arc::new(Connection { operator, is_anonymous })).clone())
    }

    /// Runs `request`: unsigned if there are no credentials, and with new ones if they expire.
    async fn run<T, F>(&self, request: impl Fn(Operator) -> F) -> Result<T, Cause>
    where
        F: Future<Output = opendal::Result<T>>,
    {
        let is_first = || !self.has_answered.load(Relaxed) && self.can_list();
        let _turn = match is_first() {
            true => Some(self.first_request.get_or(Default::default).lock().await)
                .filter(|_| is_first()),
            false => None,
        };
        let (mut connection, mut denied_since) = (self.connect(None, false).await?, None);
        loop {
            let error = match request(connection.operator.clone()).await {
                Ok(value) => {
                    self.has_accepted.store(true, Relaxed);
                    return Ok(value);
                }
                Err(error) => error,
            };
            let lacks_credentials = error.message() == "signing http request";
            let is_denied = error.kind() == ErrorKind::PermissionDenied;
            let patience = CREDENTIALS_PATIENCE.min(self.network.retry_for);
            if is_denied
                && self.can_list()
                && self.has_accepted.load(Relaxed)
                && denied_since.get_or_insert_with(Instant::now).elapsed() < patience
            {
                tokio::time::sleep(CREDENTIALS_PAUSE).await;
            } else if !lacks_credentials || connection.is_anonymous {
                let mut cause = Cause::from(error);
                if is_denied && connection.is_anonymous && !self.volume.anonymous {
                    cause.1 += "; no usable credentials were found, so the request was unsigned";
                }
                return Err(cause);
            }
            connection = self.connect(Some(&connection), lacks_credentials).await?;
        }
    }

    /// The size and version of a file; none if there is no such file.
    pub(crate) async fn stat(&self, path: &str) -> Result<Option<(u64, Version)>, Cause> {
        match self.run(async |operator| operator.stat(path).await).await {
            Ok(it) => Ok(it.is_file().then(|| (it.content_length(), version(&it)))),
            Err(Cause(Kind::NotFound, _)) => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    pub(crate) async fn list(&self, folder: &str, recursive: bool) -> Result<Vec<Entry>, Cause> {
        if !self.can_list() {
            let cause = "there is no such file, and a web server's folders cannot be listed; \
                         name a manifest, a pack or shards such as {000..099}.tar";
            return Err(Cause(Kind::NotFound, cause.into()));
        }
        let folder = &format!("{folder}/");
        self.run(async |operator| operator.list_with(folder).recursive(recursive).await).await
    }

    /// The names in a folder, and whether each is a folder. Empty if there is no such folder.
    pub fn names(&self, folder: &str, stop: &Stop) -> Result<Vec<(String, bool)>, Error> {
        let entries = stop.block_on(self.list(folder, false));
        let entries = entries.map_err(|cause| cause.of("list", self.url(folder)))?;
        let below = entries.iter().filter(|it| it.path().trim_end_matches('/') != folder);
        Ok(below
            .map(|it| (it.name().trim_end_matches('/').into(), it.metadata().is_dir()))
            .collect())
    }

    pub(crate) async fn read(
        &self,
        path: &str,
        object: &Object,
        range: Range<u64>,
    ) -> Result<Bytes, Cause> {
        let (len, tag) = (range.end - range.start, &object.version.tag);
        if len == 0 && object.size > 0 {
            return Ok(Bytes::new());
        }
        let range = if len == object.size { BytesRange::default() } else { range.into() };
        let (bytes, told) = self
            .run(async |operator| {
                let is_strong =
                    !(tag.is_empty() || tag.starts_with(UNVERSIONED) || tag.starts_with("W/"));
                let can_ask = operator.info().capability().read_with_if_match;
                let if_match = (is_strong && can_ask).then(|| tag.clone());
                let options = ReaderOptions { if_match, ..ReaderOptions::default() };
                let mut stream =
                    operator.reader_options(path, options).await?.into_stream(range).await?;
                let mut told = match stream.metadata().await {
                    Err(error) if error.message() == "read metadata is not available" => None,
                    told => Some(told?),
                };
                let chunks: Vec<_> = stream.try_collect().await?;
                if !can_ask {
                    told = Some(operator.stat(path).await?);
                }
                Ok((chunks.into_iter().flatten().collect::<opendal::Buffer>().to_bytes(), told))
            })
            .await?;
        // Clouds honour the condition. Other servers may not, so what they tell is compared too.
        let is_trusted = !matches!(
            self.address.service,
            Service::Http | Service::WebHdfs | Service::HuggingFace
        );
        let differs = |told: Metadata| {
            told.content_length() != object.size
                || !tag.starts_with(UNVERSIONED) && version(&told) != object.version
        };
        if bytes.len() as u64 != len || !is_trusted && told.is_some_and(differs) {
            return Err(Cause::changed());
        }
        Ok(bytes)
    }
}

pub(crate) fn version(metadata: &Metadata) -> Version {
    match (metadata.etag(), metadata.last_modified()) {
        (Some(tag), _) => Version { modified: 0, tag: tag.into() },
        (None, Some(time)) => {
            Version { modified: time.into_inner().as_nanosecond() as i64, tag: String::new() }
        }
        (None, None) => {
            let once =
                std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), Instant::now());
            Version { modified: 0, tag: format!("{UNVERSIONED}{once}") }
        }
    }
}
