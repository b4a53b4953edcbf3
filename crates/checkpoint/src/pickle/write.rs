//! Writes a pickle. Tensors are filled in last, once it is known how their storages are kept.

use super::op::*;
use super::{ORDERED_DICT, REBUILD_PARAMETER, REBUILD_TYPED, REBUILD_UNTYPED};
use crate::tensor::View;

/// What holds other values. A dictionary's keys and values come in turns.
#[derive(Clone, Copy, PartialEq)]
#[expect(missing_docs, reason = "Python's types of these names")]
pub enum Container {
    Tuple,
    List,
    Dict,
    OrderedDict,
}

/// Takes the values of a tree, depth first.
#[derive(Default)]
pub struct Pickler {
    out: Vec<u8>,
    /// Each with its place in `out`.
    pub(crate) views: Vec<(usize, View<usize>)>,
}

/// How a storage is kept.
pub(crate) struct Kept {
    /// The bytes that were cut from its front, and those that are left.
    pub skipped: usize,
    pub len: usize,
    /// Whether all its views have one type.
    pub is_typed: bool,
    pub is_left_out: bool,
}

impl Pickler {
    /// Adds `None`.
    pub fn none(&mut self) {
        self.out.push(NONE);
    }

    /// Adds a truth value.
    pub fn bool(&mut self, value: bool) {
        self.out.push(if value { NEWTRUE } else { NEWFALSE });
    }

    /// Adds an integer.
    pub fn int(&mut self, value: i64) {
        match (u8::try_from(value), i32::try_from(value)) {
            (Ok(small), _) => self.put(&[BININT1], &[small]),
            (_, Ok(medium)) => self.put(&[BININT], &medium.to_le_bytes()),
            _ => self.put(&[LONG1, 8], &value.to_le_bytes()),
        }
    }

    /// Adds a float.
    pub fn float(&mut self, value: f64) {
        self.put(&[BINFLOAT], &value.to_be_bytes());
    }

    /// Adds a string of under 4 GiB.
    pub fn text(&mut self, value: &str) {
        self.put(&[BINUNICODE], &(value.len() as u32).to_le_bytes());
        self.out.extend_from_slice(value.as_bytes());
    }

    /// Starts a container, whose items follow.
    pub fn open(&mut self, container: Container) {
        match container {
            Container::Tuple => {}
            Container::List => self.out.push(EMPTY_LIST),
            Container::Dict => self.out.push(EMPTY_DICT),
            Container::OrderedDict => self.call(ORDERED_DICT, |_| ()),
        }
        self.out.push(MARK);
    }

    /// Ends a container.
    pub fn close(&mut self, container: Container) {
        self.out.push(match container {
            Container::Tuple => TUPLE,
            Container::List => APPENDS,
            Container::Dict | Container::OrderedDict => SETITEMS,
        });
    }

    /// Makes the last value, a dictionary, the attributes of the one before it.
    pub fn set_attributes(&mut self) {
        self.out.push(BUILD);
    }

    /// Adds the value of a whole pickle of protocol 2.
    pub fn embed(&mut self, pickle: &[u8]) {
        self.out.extend_from_slice(&pickle[2..pickle.len() - 1]);
    }

    /// Adds a tensor.
    pub fn tensor(&mut self, view: View<usize>) {
        self.views.push((self.out.len(), view));
    }

    pub(crate) fn finish(&self, kept: impl Fn(usize) -> Kept) -> Vec<u8> {
        let (mut whole, mut done) = (Self { out: vec![PROTO, 2], views: Vec::new() }, 0);
        for (place, view) in &self.views {
            whole.out.extend_from_slice(&self.out[done..*place]);
            done = *place;
            match view.is_parameter {
                false => whole.view(view, kept(view.storage)),
                true => whole.call(REBUILD_PARAMETER, |this| {
                    this.view(view, kept(view.storage));
                    this.bool(view.requires_grad);
                    this.call(ORDERED_DICT, |_| ());
                }),
            }
        }
        whole.put(&self.out[done..], &[STOP]);
        whole.out
    }

    fn view(&mut self, view: &View<usize>, kept: Kept) {
        let geometry = |this: &mut Self| {
            for numbers in [&view.shape, &view.strides] {
                this.open(Container::Tuple);
                numbers.iter().for_each(|&number| this.int(number as i64));
                this.close(Container::Tuple);
            }
            this.bool(view.requires_grad);
        };
        if kept.is_left_out {
            return self.call("torch._utils._rebuild_meta_tensor_no_storage", |this| {
                this.global("torch", view.dtype.name);
                geometry(this);
            });
        }
        let class = view.dtype.storage_class.filter(|_| kept.is_typed);
        self.call(class.map_or(REBUILD_UNTYPED, |_| REBUILD_TYPED), |this| {
            this.open(Container::Tuple);
            this.text("storage");
            match class {
                Some(class) => this.global("torch", class),
                None => this.global("torch.storage", "UntypedStorage"),
            }
            this.text(&view.storage.to_string());
            this.text("cpu");
            this.int((kept.len / class.map_or(1, |_| view.dtype.size)) as i64);
            this.close(Container::Tuple);
            this.out.push(BINPERSID);
            this.int(view.offset.saturating_sub(kept.skipped / view.dtype.size) as i64);
            geometry(this);
            this.call(ORDERED_DICT, |_| ());
            if class.is_none() {
                this.global("torch", view.dtype.name);
            }
        });
    }

    fn call(&mut self, function: &str, arguments: impl FnOnce(&mut Self)) {
        let (module, name) = function.rsplit_once('.').unwrap_or_default();
        self.global(module, name);
        self.out.push(MARK);
        arguments(self);
        self.put(&[TUPLE], &[REDUCE]);
    }

    fn global(&mut self, module: &str, name: &str) {
        self.put(&[GLOBAL], module.as_bytes());
        self.put(b"\n", name.as_bytes());
        self.out.push(b'\n');
    }

    fn put(&mut self, first: &[u8], second: &[u8]) {
        self.out.extend_from_slice(first);
        self.out.extend_from_slice(second);
    }
}
