//! Time-outs and retries, below the services, so that one page of a listing or one part of an
//! upload is tried again and not the whole.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use forebay_tiers::Network;
use http::{Method, Request, Response, StatusCode, header};
use opendal::raw::Operation;
use opendal::raw::oio::ReadStream;
use opendal::{Buffer, Error, ErrorKind, HttpBody, HttpTransport};
use opendal_http_transport_reqwest::ReqwestTransport;
use tokio::time::{sleep, timeout};

use super::error::explain;
use crate::PerProcess;

/// A store that has never answered is more likely mistyped than down.
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(8);
const FIRST_PAUSE: Duration = Duration::from_millis(40);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The slowest upload that is not taken for a stall.
const UPLOAD_BYTES_PER_SECOND: f64 = 50e3;

/// What the last request of a task has shown about the store's load.
#[derive(Clone, Copy)]
pub(crate) enum Signal {
    FirstByteAfter(Duration),
    Throttled,
}

tokio::task_local! {
    pub(crate) static SIGNAL: Cell<Option<Signal>>;
}

pub(super) fn client() -> &'static reqwest::Client {
    static CLIENT: PerProcess<reqwest::Client> = PerProcess::new();
    CLIENT.get_or(|| {
        // HTTP/2 would squeeze all requests through one connection, and so through one server.
        let builder =
            reqwest::Client::builder().http1_only().connect_timeout(Duration::from_secs(3));
        let builder = builder.pool_idle_timeout(Duration::from_secs(15));
        let builder = builder.user_agent(concat!("forebay/", env!("CARGO_PKG_VERSION")));
        builder.build().expect("the settings are fixed and valid")
    })
}

pub(super) struct Transport {
    pub network: Network,
    /// Appended to every URL.
    pub query: Option<String>,
    pub has_answered: Arc<AtomicBool>,
}

impl HttpTransport for Transport {
    async fn fetch(&self, mut request: Request<Buffer>) -> opendal::Result<Response<HttpBody>> {
        if request.extensions().get::<Operation>().is_none() {
            // A search for credentials, which must fail quickly where there is no metadata service.
            return self.attempt(request).await.map(streamed);
        }
        if let Some(query) = &self.query {
            let uri = format!("{}?{query}", request.uri()).parse();
            *request.uri_mut() = uri.map_err(|_| failure("the URL's query is malformed"))?;
        }
        let (start, mut pause, mut attempts) = (Instant::now(), FIRST_PAUSE, 0);
        loop {
            attempts += 1;
            let cause = match self.attempt(request.clone()).await {
                Ok(reply) if is_denial(&reply) => {
                    return Err(Error::new(ErrorKind::PermissionDenied, summary(&reply)));
                }
                Ok(reply) if is_passing(&reply) => summary(&reply),
                Ok(reply) => return Ok(streamed(reply)),
                Err(error) if error.is_temporary() => explain(&error),
                Err(error) => return Err(error),
            };
            let _ = SIGNAL.try_with(|signal| signal.set(Some(Signal::Throttled)));
            let patience = match self.has_answered.load(Relaxed) {
                true => self.network.retry_for,
                false => self.network.retry_for.min(FIRST_CONTACT_PATIENCE),
            };
            if start.elapsed() >= patience && attempts > 1 {
                let seconds = start.elapsed().as_secs_f64();
                return Err(failure(format!("{cause} ({attempts} attempts in {seconds:.0} s)")));
            }
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

impl Transport {
    /// Takes in the whole reply, which no caller lets grow beyond some megabytes.
    async fn attempt(&self, request: Request<Buffer>) -> opendal::Result<Response<Buffer>> {
        let limit = self.network.timeout;
        let stalled = |_| failure(format!("no data came for {limit:?}")).set_temporary();
        let upload = Duration::from_secs_f64(request.body().len() as f64 / UPLOAD_BYTES_PER_SECOND);
        let is_ranged =
            request.method() == Method::GET && request.headers().contains_key(header::RANGE);
        let (start, transport) = (Instant::now(), ReqwestTransport::new(client().clone()));
        let is_of_store = request.extensions().get::<Operation>().is_some();
        let reply = timeout(limit + upload, transport.fetch(request)).await.map_err(stalled)??;
        self.has_answered.fetch_or(is_of_store, Relaxed);
        let _ = SIGNAL.try_with(|signal| {
            signal.update(|it| it.or(Some(Signal::FirstByteAfter(start.elapsed()))));
        });
        if is_ranged && reply.status() == StatusCode::OK {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the server does not serve byte ranges",
            ));
        }
        let ((head, mut body), mut chunks) = (reply.into_parts(), Vec::new());
        loop {
            let chunk = timeout(limit, body.read()).await.map_err(stalled)??;
            if chunk.is_empty() {
                return Ok(Response::from_parts(head, chunks.into()));
            }
            chunks.extend(chunk);
        }
    }
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unexpected, message)
}

fn streamed(reply: Response<Buffer>) -> Response<HttpBody> {
    reply.map(|body| HttpBody::new(futures::stream::iter([Ok(body)]), None))
}

fn is_denial(reply: &Response<Buffer>) -> bool {
    matches!(reply.status().as_u16(), 401 | 403)
        || code(reply).is_some_and(|it| it.contains("Token"))
}

fn is_passing(reply: &Response<Buffer>) -> bool {
    matches!(reply.status().as_u16(), 408 | 429 | 499 | 500 | 502..=504)
        || code(reply).is_some_and(|code| code == "RequestTimeout")
}

/// The code in an error document. The rest may quote the request, credentials included.
fn code(reply: &Response<Buffer>) -> Option<String> {
    let body = Some(reply).filter(|it| it.status().as_u16() >= 400)?.body().to_vec();
    Some(str::from_utf8(&body).ok()?.split_once("<Code>")?.1.split_once('<')?.0.into())
}

fn summary(reply: &Response<Buffer>) -> String {
    let code = code(reply).map(|code| format!(" ({code})")).unwrap_or_default();
    format!("the server answered {}{code}", reply.status())
}
