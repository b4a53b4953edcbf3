//! Turns the tensors of a checkpoint into one safetensors file.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use forebay_store::Stop;
use forebay_tiers::Mapping;
use serde_json::json;

use crate::archive::{Archive, PICKLE};
use crate::error::{Error, Local, Result};
use crate::pickle::{Document, Id, Node, ORDERED_DICT};
use crate::tensor::{Dtype, View};

const DEEPEST: usize = 64;
/// A pickle whose containers hold each other many times over would never end.
const MOST_VISITS_PER_NODE: usize = 16;
/// A key is repeated in the names of all that lies below it.
const FREE_NAME_BYTES: usize = 64 << 20;
const MOST_NAME_BYTES_PER_BYTE: usize = 64;
/// Views can make a small file stand for any amount of data.
const MOST_GROWTH: usize = 1000;

/// Named tensors, gathered from one archive or from the shards in several.
#[derive(Default)]
pub struct Export {
    archives: Vec<Archive>,
    tensors: BTreeMap<String, Whole>,
}

struct Whole {
    dtype: &'static Dtype,
    shape: Vec<usize>,
    /// Each with its archive, and its corner in the whole.
    shards: Vec<(usize, View<String>, Vec<usize>)>,
}

impl Export {
    /// Adds every tensor, named by its keys joined with dots. In a part of
    /// torch.distributed.checkpoint's, each name holds a size and shards by their corners.
    pub fn add(&mut self, archive: Archive, is_sharded: bool, stop: &Stop) -> Result<()> {
        let refuse = |cause: &str| Error::Failed(format!("cannot export {}: {cause}", archive.url));
        let document = archive.size_of(PICKLE).map(|_| archive.record(PICKLE, stop)).transpose()?;
        let document = document.and_then(|it| Document::parse(&it));
        let document = document.ok_or_else(|| refuse("it is not in torch.save's usual format"))?;
        let mut visits = MOST_VISITS_PER_NODE * document.nodes.len();
        let mut name_bytes = FREE_NAME_BYTES + MOST_NAME_BYTES_PER_BYTE * document.bytes.len();
        let mut pending = vec![(String::new(), document.root, 0)];
        while let Some((name, id, depth)) = pending.pop() {
            let holds_shards = is_sharded && depth == 1;
            visits = visits
                .checked_sub(1 + if holds_shards { shard_pairs(&document, id).len() } else { 0 })
                .filter(|_| depth < DEEPEST)
                .ok_or_else(|| refuse("it holds itself"))?;
            let shards = match &document.nodes[id] {
                Node::Tensor(number) => vec![(*number, None)],
                // A value such as an array, whose bytes only happen to lie in a tensor.
                Node::Tuple(items)
                    if items.first().and_then(|&it| document.name(it)) == Some("__forebay__") =>
                {
                    continue;
                }
                _ if holds_shards => shards(&document, id).unwrap_or_default(),
                Node::Call { function, .. }
                    if document
                        .global(*function)
                        .is_some_and(|it| it.1.starts_with("_rebuild")) =>
                {
                    return Err(refuse(&format!("{name} is no plain dense tensor")));
                }
                _ => {
                    for (key, id) in children(&document, id) {
                        let name = if depth == 0 { key } else { format!("{name}.{key}") };
                        name_bytes = name_bytes
                            .checked_sub(name.len())
                            .ok_or_else(|| refuse("its names are too long"))?;
                        pending.push((name, id, depth + 1));
                    }
                    continue;
                }
            };
            for (number, place) in shards {
                let view = document.tensors[number].clone();
                if !is_sharded && self.tensors.contains_key(&name) {
                    return Err(refuse(&format!("two tensors would be named {name}")));
                }
                let (shape, corner) =
                    place.unwrap_or_else(|| (view.shape.clone(), vec![0; view.shape.len()]));
                let whole = Whole { dtype: view.dtype, shape, shards: Vec::new() };
                let whole = self.tensors.entry(name.clone()).or_insert(whole);
                whole.shards.push((self.archives.len(), view, corner));
            }
        }
        self.archives.push(archive);
        Ok(())
    }

    /// Keeps only the tensors below `key`, named without it.
    pub fn select(&mut self, key: &str) -> Result<()> {
        let mut keys: Vec<_> = self.tensors.keys().filter_map(|it| it.split('.').next()).collect();
        keys.dedup();
        let missing = Error::Failed(format!("no tensor lies below {key:?}; the keys are {keys:?}"));
        let below = |(name, whole): (String, _)| {
            Some((name.strip_prefix(key)?.strip_prefix('.')?.into(), whole))
        };
        self.tensors = std::mem::take(&mut self.tensors).into_iter().filter_map(below).collect();
        if self.tensors.is_empty() { Err(missing) } else { Ok(()) }
    }

    /// How many tensors there are.
    pub fn count(&self) -> usize {
        self.tensors.len()
    }

    /// The file. Tied tensors are written once for each name.
    pub fn render(&self, stop: &Stop) -> Result<Bytes> {
        let mut tensors: Vec<_> = self.tensors.iter().collect();
        // The widest first, so that each is aligned.
        tensors.sort_by_key(|(_, whole)| std::cmp::Reverse(whole.dtype.size));
        let (mut header, mut sizes, mut end) =
            (json!({"__metadata__": {"format": "pt"}}), vec![], 0);
        let most = MOST_GROWTH * self.archives.iter().map(Archive::size).sum::<usize>();
        for (name, Whole { dtype, shape, .. }) in &tensors {
            let refuse = |cause| Error::Failed(format!("cannot export {name}: {cause}"));
            let kind = dtype
                .in_safetensors
                .ok_or_else(|| refuse(format!("safetensors has no {}", dtype.name)))?;
            let size = shape.iter().try_fold(dtype.size, |size, &len| size.checked_mul(len));
            let size = size
                .filter(|&it| it <= most - end)
                .ok_or_else(|| refuse(format!("{shape:?} is far more than is stored")))?;
            header[*name] =
                json!({"dtype": kind, "shape": shape, "data_offsets": [end, end + size]});
            end += size;
            sizes.push(size);
        }
        let mut header = header.to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        header.splice(..0, (header.len() as u64).to_le_bytes());
        let mut file =
            Mapping::anonymous(header.len() + end).at("export", "the tensors".as_ref())?;
        let (head, mut rest) = file.split_at_mut(header.len());
        head.copy_from_slice(&header);
        // Many tensors may view one flat buffer.
        let (mut direct, mut storages) = (vec![], HashMap::new());
        direct.resize_with(self.archives.len(), Vec::new);
        for ((name, whole), size) in tensors.into_iter().zip(sizes) {
            let to = rest.split_off_mut(..size).unwrap_or_default();
            if let [(number, view, _)] = &whole.shards[..]
                && let record = format!("data/{}", view.storage)
                && (view.offset, &view.shape, &view.strides)
                    == (0, &whole.shape, &row_major(&whole.shape))
                && self.archives[*number].size_of(&record) == Some(size)
            {
                direct[*number].push((record, to));
                continue;
            }
            for (number, view, corner) in &whole.shards {
                let archive = &self.archives[*number];
                if !storages.contains_key(&(number, &view.storage)) {
                    storages.retain(|(other, _), _| *other != number);
                    let bytes = archive.record(&format!("data/{}", view.storage), stop)?;
                    storages.insert((number, &view.storage), bytes);
                }
                scatter(view, &storages[&(number, &view.storage)], whole, corner, to)
                    .ok_or_else(|| archive.damaged(&format!("{name} lies outside its storage")))?;
            }
        }
        for (archive, wanted) in self.archives.iter().zip(&mut direct) {
            archive.read(
                wanted.iter_mut().map(|(name, to)| (&**name, Some(&mut **to))).collect(),
                stop,
            )?;
        }
        Ok(Bytes::from_owner(file))
    }
}

/// The keys and values of a dictionary.
fn pairs(document: &Document, id: Id) -> &[[Id; 2]] {
    match &document.nodes[id] {
        Node::Dict(items) => items.as_chunks().0,
        Node::Call { function, items, .. } if document.is_global(*function, ORDERED_DICT) => {
            items.as_chunks().0
        }
        _ => &[],
    }
}

/// What a container holds, each with its key or its place.
fn children(document: &Document, id: Id) -> impl Iterator<Item = (String, Id)> {
    let items = match &document.nodes[id] {
        Node::List(items) | Node::Tuple(items) => &items[..],
        _ => &[],
    };
    let key = |place: usize, id: Id| match document.nodes[id] {
        Node::Int(number) => number.to_string(),
        _ => document.text(id).map_or_else(|| place.to_string(), String::from),
    };
    let values = pairs(document, id).iter().enumerate();
    let values = values.map(move |(place, &[it, id])| (key(place, it), id));
    items.iter().enumerate().map(|(place, &id)| (place.to_string(), id)).chain(values)
}

/// The corners and tensors of `(size, {corner: tensor})`.
fn shard_pairs(document: &Document, id: Id) -> &[[Id; 2]] {
    if let Some(&[_, shards]) = document.tuple(id) { pairs(document, shards) } else { &[] }
}

type Place = (Vec<usize>, Vec<usize>);

/// The tensors of `(size, {corner: tensor})`, each with the size and its corner.
fn shards(document: &Document, id: Id) -> Option<Vec<(usize, Option<Place>)>> {
    let size = *document.tuple(id)?.first()?;
    let shard = |&[corner, tensor]: &[Id; 2]| match document.nodes[tensor] {
        Node::Tensor(number) => {
            Some((number, Some((document.sizes(size)?, document.sizes(corner)?))))
        }
        _ => None,
    };
    shard_pairs(document, id).iter().map(shard).collect()
}

fn row_major(shape: &[usize]) -> Vec<usize> {
    (0..shape.len())
        .map(|axis| shape[axis + 1..].iter().fold(1, |a: usize, &b| a.saturating_mul(b)))
        .collect()
}

/// Copies a view to its place in the whole. None if it lies outside either.
fn scatter(
    view: &View<String>,
    from: &[u8],
    whole: &Whole,
    corner: &[usize],
    to: &mut [u8],
) -> Option<()> {
    let (axes, width, steps) = (view.shape.len(), view.dtype.size, row_major(&whole.shape));
    let is_inside =
        |axis: usize| corner[axis].saturating_add(view.shape[axis]) <= whole.shape[axis];
    let is_alike = (corner.len(), steps.len(), view.dtype) == (axes, axes, whole.dtype);
    from.get(view.extent().filter(|_| is_alike && (0..axes).all(is_inside))?)?;
    if view.shape.contains(&0) {
        return Some(());
    }
    // Rows whose elements are adjacent go in one piece.
    let (outer, run) = match (view.strides.last(), view.shape.last()) {
        (Some(1), Some(&len)) => (axes - 1, len * width),
        _ => (axes, width),
    };
    let rows: usize = view.shape[..outer].iter().product();
    let origin: usize = corner.iter().zip(&steps).map(|(at, step)| at * step).sum();
    for mut row in 0..rows {
        let (mut source, mut target) = (view.offset, origin);
        for axis in (0..outer).rev() {
            let at = row % view.shape[axis];
            (source, target) = (source + at * view.strides[axis], target + at * steps[axis]);
            row /= view.shape[axis];
        }
        to[target * width..][..run].copy_from_slice(&from[source * width..][..run]);
    }
    Some(())
}
