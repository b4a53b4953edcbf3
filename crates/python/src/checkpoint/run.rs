//! A location's checkpoints.

use std::ffi::OsString;
use std::time::Duration;

use forebay_checkpoint::{self as core, Claim, Error, Held, Launcher, Layout, Options};
use forebay_store::Stop;
use forebay_tiers::Config;
use pyo3::prelude::*;

use super::{Archive, Writer, from_json, to_json};
use crate::errors::{from_checkpoint, invalid};
use crate::wait::interruptible;

/// More threads than this do not copy any faster.
const MOST_THREADS: usize = 16;

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Run {
    core: core::Run,
    local_ranks: usize,
}

impl Run {
    fn wait<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&core::Run, &Stop) -> Result<T, Error> + Send + 'static,
    ) -> PyResult<T> {
        let run = self.core.clone();
        interruptible(py, move |stop| work(&run, stop))?.map_err(from_checkpoint)
    }
}

#[pymethods]
impl Run {
    #[new]
    fn new(
        url: &str,
        has_plain_names: bool,
        launcher: Vec<OsString>,
        local_ranks: usize,
    ) -> PyResult<Self> {
        let config = Config::load().map_err(invalid)?;
        let layout = if has_plain_names { Layout::Plain } else { Layout::Steps };
        let threads = forebay_tiers::own_cores(local_ranks).min(MOST_THREADS);
        let core = core::Run::open(url, layout, config, Launcher(launcher), threads);
        Ok(Self { core: core.map_err(from_checkpoint)?, local_ranks })
    }

    #[getter]
    fn url(&self) -> &str {
        &self.core.url
    }

    #[getter]
    fn threads(&self) -> usize {
        self.core.threads
    }

    #[getter]
    fn rank_timeout(&self) -> f64 {
        self.core.times.rank_timeout.as_secs_f64()
    }

    /// The generation and the token.
    fn claim(&self, py: Python) -> PyResult<(u32, u32)> {
        self.wait(py, |run, stop| run.claim(stop).map(|it| (it.generation, it.token)))
    }

    fn survey(&self, py: Python) -> String {
        py.detach(|| to_json(&self.core.survey()))
    }

    fn candidates(
        &self,
        py: Python,
        surveys: Vec<String>,
    ) -> PyResult<(Vec<String>, Vec<core::Damage>)> {
        let held =
            surveys.iter().map(|it| from_json::<Vec<Held>>(it)).collect::<PyResult<Vec<_>>>()?;
        let (found, damaged) =
            self.wait(py, |run, stop| run.candidates(held.into_iter().flatten().collect(), stop))?;
        Ok((found.iter().map(to_json).collect(), damaged))
    }

    fn latest(&self, py: Python) -> PyResult<Option<String>> {
        self.wait(py, |run, stop| run.latest(stop))
    }

    fn plain(&self, py: Python, tag: String) -> PyResult<Option<String>> {
        self.wait(py, move |run, stop| Ok(run.plain(&tag, stop)?.as_ref().map(to_json)))
    }

    fn single_file(&self, py: Python, path: String) -> PyResult<Option<Archive>> {
        self.wait(py, move |run, stop| Ok(run.single_file(&path, stop)?.map(Archive::new)))
    }

    fn read(&self, py: Python, candidate: &str, name: String) -> PyResult<Archive> {
        let candidate = from_json(candidate)?;
        self.wait(py, move |run, stop| run.read(&candidate, &name, stop).map(Archive::new))
    }

    #[expect(clippy::too_many_arguments, reason = "the fields of the options")]
    fn writer(
        &self,
        py: Python,
        claim: (u32, u32),
        rank: usize,
        keep_in_memory: usize,
        persist_interval: f64,
        retention: &str,
        memory_limit: Option<u64>,
    ) -> PyResult<Writer> {
        let options = Options {
            rank,
            local_ranks: self.local_ranks,
            keep_in_memory,
            persist_interval: Duration::from_secs_f64(persist_interval),
            retention: from_json(retention)?,
            memory_limit,
        };
        let claim = Claim { generation: claim.0, token: claim.1 };
        py.detach(|| core::Writer::new(&self.core, claim, options))
            .map(Writer::new)
            .map_err(from_checkpoint)
    }
}
