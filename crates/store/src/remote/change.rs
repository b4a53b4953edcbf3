//! Requests that change a remote store. Each is durable once it returns.

use bytes::Bytes;
use opendal::Operator;
use opendal::options::{DeleteOptions, WriteOptions};

use super::Bucket;
use super::address::Service;
use crate::error::Cause;
use crate::object::PART_BYTES;
use crate::{Error, Kind, Stop, Version};

const PARALLEL_PARTS: usize = 8;
const UPLOADS_REPEATED: usize = 3;
/// S3 takes at most 10,000 parts.
const MOST_PARTS: usize = 9000;
/// A store copies this much well within a request's time-out.
const COPY_PART_BYTES: usize = 64 << 20;

impl Bucket {
    pub(crate) async fn write(&self, path: &str, bytes: Bytes) -> Result<(), Cause> {
        let write = async |operator: Operator| {
            if !operator.info().capability().write_can_multi {
                return operator.write(path, bytes.clone()).await;
            }
            let part = (PART_BYTES as usize).max(bytes.len() / MOST_PARTS);
            let writer = operator.writer_with(path).chunk(part).concurrent(PARALLEL_PARTS);
            let mut writer = writer.await?;
            let written = async {
                writer.write(bytes.clone()).await?;
                writer.close().await
            };
            let written = written.await;
            if written.is_err() {
                // Parts cost money until they are dropped, but a store that is down is not awaited.
                let _ = tokio::time::timeout(self.network.timeout, writer.abort()).await;
            }
            written
        };
        self.check_writable()?;
        // If the reply to an upload's last request is lost, its repetition finds no such upload.
        for _ in 0..UPLOADS_REPEATED {
            match self.run(&write).await {
                Err(Cause(Kind::NotFound, _)) => {}
                outcome => return outcome.map(drop),
            }
        }
        self.run(write).await.map(drop)
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<(), Cause> {
        self.check_writable()?;
        self.run(async |operator| operator.delete(path).await).await
    }

    /// Writes a small file if it still has the version `seen`, or is still missing, and tells
    /// whether it did. A store that has no such condition always does.
    pub fn write_if(
        &self,
        path: &str,
        bytes: Bytes,
        seen: Option<&Version>,
        stop: &Stop,
    ) -> Result<bool, Error> {
        let write = async |operator: Operator| {
            let can = operator.info().capability();
            let options = WriteOptions {
                if_not_exists: seen.is_none() && can.write_with_if_not_exists,
                if_match: seen.filter(|_| can.write_with_if_match).map(|it| it.tag.clone()),
                ..WriteOptions::default()
            };
            operator.write_options(path, bytes.clone(), options).await.map(drop)
        };
        let written = self.check_writable().and_then(|()| stop.block_on(self.run(write)));
        has_matched(written).map_err(|cause| cause.of("write", self.url(path)))
    }

    /// Deletes a file under the same condition.
    pub fn delete_if(&self, path: &str, seen: &Version, stop: &Stop) -> Result<bool, Error> {
        let delete = async |operator: Operator| {
            let can_ask = operator.info().capability().delete_with_if_match;
            let if_match = can_ask.then(|| seen.tag.clone());
            operator.delete_options(path, DeleteOptions { if_match, ..Default::default() }).await
        };
        let deleted = self.check_writable().and_then(|()| stop.block_on(self.run(delete)));
        has_matched(deleted).map_err(|cause| cause.of("delete", self.url(path)))
    }

    /// Copies a file of `size` bytes, within the store if it can do that.
    pub fn copy(&self, from: &str, to: &str, size: u64, stop: &Stop) -> Result<(), Error> {
        let copy = async |operator: Operator| {
            let (can, copy) = (operator.info().capability(), operator.copy_with(from, to));
            let part = COPY_PART_BYTES.max(size as usize / MOST_PARTS);
            match (can.copy, can.copy_can_multi) {
                (true, true) => copy.chunk(part).concurrent(PARALLEL_PARTS).await,
                (true, false) => copy.await,
                (false, _) => operator.write(to, operator.read(from).await?).await,
            }?;
            // Azure may answer while its copy is still under way.
            Ok(operator.stat(to).await?.content_length())
        };
        let copied = stop.block_on(self.run(copy)).and_then(|copied| match copied == size {
            true => Ok(()),
            false => Err(Cause(Kind::Unavailable, format!("it has {copied} of {size} bytes"))),
        });
        copied.map_err(|cause| cause.of("write", self.url(to)))
    }

    pub(super) fn check_writable(&self) -> Result<(), Cause> {
        match self.address.service {
            Service::Http | Service::HuggingFace => Err(Cause::invalid(format!(
                "{}:// is read-only; write elsewhere, then upload the files",
                self.address.scheme
            ))),
            _ => Ok(()),
        }
    }
}

fn has_matched(outcome: Result<(), Cause>) -> Result<bool, Cause> {
    match outcome {
        Err(Cause(Kind::Changed | Kind::NotFound, _)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
