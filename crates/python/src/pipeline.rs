//! Reads the trees of steps that `forebay._steps` has compiled.

use forebay_loader::{Step, Tree};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::callback::PythonSteps;
use crate::transform::{Mix, Transform};

/// A tuple is a kind and its branches, each with a weight or an epoch. All else is a leaf.
fn tree<Leaf>(
    node: &Bound<PyAny>,
    leaf: &impl Fn(&Bound<PyAny>) -> PyResult<Leaf>,
) -> PyResult<Tree<Leaf>> {
    if !node.is_exact_instance_of::<PyTuple>() {
        return leaf(node).map(Tree::Leaf);
    }
    let (kind, branches): (String, Vec<(f64, Bound<PyAny>)>) = node.extract()?;
    let branches = branches.iter().map(|(key, node)| Ok((*key, tree(node, leaf)?)));
    let branches = branches.collect::<PyResult<Vec<_>>>()?.into_iter();
    Ok(match &*kind {
        "one_of" => Tree::OneOf(branches.collect()),
        "by_epoch" => Tree::ByEpoch(branches.map(|(epoch, it)| (epoch as u64, it)).collect()),
        "shuffled" => Tree::Shuffled(branches.map(|it| it.1).collect()),
        _ => Tree::All(branches.map(|it| it.1).collect()),
    })
}

pub(crate) fn view(node: &Bound<PyAny>) -> PyResult<Tree<Step>> {
    tree(node, &|step| {
        Ok(match step.cast::<Transform>() {
            Ok(transform) => Step::Native(transform.get().0.clone()),
            Err(_) => Step::Call(Box::new(PythonSteps(step.clone().unbind()))),
        })
    })
}

pub(crate) fn mixing(node: &Bound<PyAny>) -> PyResult<Tree<forebay_image::Mix>> {
    tree(node, &|step| Ok(step.cast::<Mix>()?.get().0))
}
