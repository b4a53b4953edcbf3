//! Which files a job writes, how large they are and how long they live, and on which flash they
//! belong.
//!
//! A trace can hold millions of files, so they only ever pass by one at a time, in the order of
//! their birth: from the tracer's journal or from a JSON document, into a summary or a model.

mod classify;
mod document;
mod file;
mod place;
mod report;
mod summary;
#[cfg(target_os = "linux")]
mod tracer;

pub use classify::{Classifier, Rule};
pub use document::{Document, Job, Phase};
pub use file::{Class, End, File, Medium};
pub use place::{Advice, Device, advise};
pub use report::{Printable, Report};
#[cfg(target_os = "linux")]
pub use tracer::{CannotRun, Options, Traced, mark_phase, trace};

/// Files that can be gone through more than once.
pub trait Files {
    /// The job that wrote them.
    fn job(&self) -> &Job;
    /// Shows each to `visit`, the oldest first.
    fn for_each(&self, visit: &mut dyn FnMut(File) -> std::io::Result<()>) -> std::io::Result<()>;
}
