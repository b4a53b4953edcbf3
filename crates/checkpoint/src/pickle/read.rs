//! Parses a pickle into a graph, and runs nothing.

use std::collections::HashMap;
use std::ops::Range;

use super::op::*;
use super::{REBUILD_PARAMETER, REBUILD_TYPED, REBUILD_UNTYPED};
use crate::cursor::Cursor;
use crate::tensor::{DTYPES, View};

/// PyTorch's own limit.
const MOST_AXES: usize = 64;
/// Of a global or a storage. Each of any number of references to it would read it again.
const LONGEST_NAME: usize = 1024;

/// The place of a node in its [`Document`].
pub type Id = usize;

/// A value. Text and digits are ranges of the pickle.
#[expect(missing_docs, reason = "mostly Python's types of these names")]
pub enum Node {
    None,
    Bool(bool),
    Int(i64),
    /// Little-endian two's complement.
    LongInt(Range<usize>),
    Float(f64),
    Text(Range<usize>),
    Tuple(Vec<Id>),
    List(Vec<Id>),
    /// Keys and values in turns.
    Dict(Vec<Id>),
    /// A module and a name in it, each on its line.
    Global(Range<usize>),
    /// What a function returns, with the items and the attributes that are then set on it.
    Call {
        function: Id,
        arguments: Id,
        items: Vec<Id>,
        attributes: Option<Id>,
    },
    /// A storage, by the tuple that describes it.
    Persistent(Id),
    /// The place of a view in [`Document::tensors`].
    Tensor(usize),
    /// An object of some class.
    Other,
}

/// A parsed pickle.
pub struct Document {
    /// The pickle itself.
    pub bytes: Vec<u8>,
    /// They may refer to each other in circles.
    pub nodes: Vec<Node>,
    /// The value of the whole.
    pub root: Id,
    /// Each names its storage by the key of its record.
    pub tensors: Vec<View<String>>,
}

#[derive(Default)]
struct Machine {
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

impl Machine {
    fn pop(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_marked(&mut self) -> Option<Vec<Id>> {
        let count = self.stack.len().checked_sub(self.marks.pop()?)?;
        self.pop(count)
    }
}

impl Document {
    /// None if it is malformed, or of a later protocol.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut this = Self { bytes: bytes.into(), nodes: vec![], root: 0, tensors: vec![] };
        let (mut cursor, mut machine) = (Cursor(bytes), Machine::default());
        loop {
            match cursor.number(1)? as u8 {
                STOP => return Some(Self { root: machine.stack.pop()?, ..this }),
                op => this.step(op, &mut cursor, &mut machine)?,
            }
        }
    }

    /// The text of a string.
    pub fn text(&self, id: Id) -> Option<&str> {
        let Node::Text(range) = &self.nodes[id] else { return None };
        str::from_utf8(&self.bytes[range.clone()]).ok()
    }

    /// The text of a string that is short enough to name something.
    pub(crate) fn name(&self, id: Id) -> Option<&str> {
        let is_short = matches!(&self.nodes[id], Node::Text(range) if range.len() <= LONGEST_NAME);
        is_short.then(|| self.text(id))?
    }

    /// The module and the name of a global.
    pub fn global(&self, id: Id) -> Option<(&str, &str)> {
        let Node::Global(range) = &self.nodes[id] else { return None };
        str::from_utf8(&self.bytes[range.clone()]).ok()?.trim_end().split_once('\n')
    }

    /// Whether it is the global of this dotted name.
    pub fn is_global(&self, id: Id, name: &str) -> bool {
        self.global(id).is_some_and(|found| Some(found) == name.rsplit_once('.'))
    }

    /// The items of a tuple.
    pub fn tuple(&self, id: Id) -> Option<&[Id]> {
        if let Node::Tuple(items) = &self.nodes[id] { Some(items) } else { None }
    }

    /// A tuple of sizes.
    pub fn sizes(&self, id: Id) -> Option<Vec<usize>> {
        let items = self.tuple(id).filter(|items| items.len() <= MOST_AXES)?;
        items.iter().map(|&item| self.size(item)).collect()
    }

    fn size(&self, id: Id) -> Option<usize> {
        if let Node::Int(number) = self.nodes[id] { number.try_into().ok() } else { None }
    }

    fn step(&mut self, op: u8, cursor: &mut Cursor, machine: &mut Machine) -> Option<()> {
        let total = self.bytes.len();
        let last =
            |len: usize, cursor: &Cursor| total - cursor.0.len() - len..total - cursor.0.len();
        let node = match op {
            PROTO => return (cursor.number(1)? == 2).then_some(()),
            MARK => {
                machine.marks.push(machine.stack.len());
                return Some(());
            }
            BINPUT | LONG_BINPUT => {
                let place = cursor.number(if op == BINPUT { 1 } else { 4 })?;
                machine.memo.insert(place, *machine.stack.last()?);
                return Some(());
            }
            BINGET | LONG_BINGET => {
                let place = cursor.number(if op == BINGET { 1 } else { 4 })?;
                machine.stack.push(*machine.memo.get(&place)?);
                return Some(());
            }
            APPEND | APPENDS | SETITEM | SETITEMS | BUILD => return self.fill(op, machine),
            NONE => Node::None,
            NEWTRUE | NEWFALSE => Node::Bool(op == NEWTRUE),
            BININT1 => Node::Int(cursor.number(1)? as i64),
            BININT2 => Node::Int(cursor.number(2)? as i64),
            BININT => Node::Int((cursor.number(4)? as i32).into()),
            LONG1 => match cursor.counted(1)? {
                digits @ [.., high] if digits.len() <= 8 => {
                    let shift_in = |high: i64, &low: &u8| high << 8 | i64::from(low);
                    Node::Int(digits.iter().rev().fold(i64::from(*high as i8 >> 7), shift_in))
                }
                digits => Node::LongInt(last(digits.len(), cursor)),
            },
            BINFLOAT => Node::Float(f64::from_be_bytes(cursor.take(8)?.try_into().ok()?)),
            BINUNICODE => Node::Text(last(cursor.counted(4)?.len(), cursor)),
            GLOBAL => {
                let len = cursor.line()?.len() + cursor.line()?.len() + 2;
                (len <= LONGEST_NAME).then(|| Node::Global(last(len, cursor)))?
            }
            EMPTY_TUPLE => Node::Tuple(Vec::new()),
            EMPTY_LIST => Node::List(Vec::new()),
            EMPTY_DICT => Node::Dict(Vec::new()),
            TUPLE => Node::Tuple(machine.pop_marked()?),
            TUPLE1..=TUPLE3 => Node::Tuple(machine.pop(usize::from(op - TUPLE1) + 1)?),
            BINPERSID => Node::Persistent(machine.stack.pop()?),
            NEWOBJ => machine.pop(2).map(|_| Node::Other)?,
            REDUCE => {
                let (arguments, function) = (machine.stack.pop()?, machine.stack.pop()?);
                match self.view(function, arguments) {
                    Some(view) => {
                        self.tensors.push(view);
                        Node::Tensor(self.tensors.len() - 1)
                    }
                    None => Node::Call { function, arguments, items: vec![], attributes: None },
                }
            }
            _ => return None,
        };
        machine.stack.push(self.nodes.len());
        self.nodes.push(node);
        Some(())
    }

    fn fill(&mut self, op: u8, machine: &mut Machine) -> Option<()> {
        let given = match op {
            APPEND | BUILD => machine.pop(1)?,
            SETITEM => machine.pop(2)?,
            _ => machine.pop_marked()?,
        };
        match (op, &mut self.nodes[*machine.stack.last()?]) {
            (APPEND | APPENDS, Node::List(items)) => items.extend(given),
            (SETITEM | SETITEMS, Node::Dict(items) | Node::Call { items, .. }) => {
                items.extend(Some(given).filter(|it| it.len().is_multiple_of(2))?);
            }
            (BUILD, Node::Call { attributes: attributes @ None, .. }) => {
                *attributes = Some(given[0])
            }
            (_, other) => *other = Node::Other,
        }
        Some(())
    }

    /// The tensor that this call makes, if it is an ordinary one.
    fn view(&self, function: Id, arguments: Id) -> Option<View<String>> {
        let is_true = |id: Id| matches!(self.nodes[id], Node::Bool(true));
        let arguments = self.tuple(arguments)?;
        if let [tensor, requires_grad, _] = *arguments
            && self.is_global(function, REBUILD_PARAMETER)
            && let Node::Tensor(number) = self.nodes[tensor]
        {
            let (requires_grad, view) = (is_true(requires_grad), self.tensors[number].clone());
            return Some(View { requires_grad, is_parameter: true, ..view });
        }
        let (&[storage, offset, shape, strides, requires_grad, _], more) =
            arguments.split_first_chunk()?;
        let Node::Persistent(storage) = self.nodes[storage] else { return None };
        let [_, class, key, _, _] = *self.tuple(storage)? else { return None };
        let dtype = match *more {
            [] if self.is_global(function, REBUILD_TYPED) => {
                let class = self.global(class)?.1;
                DTYPES.iter().find(|it| it.storage_class == Some(class))?
            }
            [dtype] if self.is_global(function, REBUILD_UNTYPED) => {
                let name = self.global(dtype)?.1;
                DTYPES.iter().find(|it| it.name == name)?
            }
            _ => return None,
        };
        let shape = self.sizes(shape)?;
        Some(View {
            storage: self.name(key)?.into(),
            dtype,
            offset: self.size(offset)?,
            strides: self.sizes(strides).filter(|strides| strides.len() == shape.len())?,
            shape,
            requires_grad: is_true(requires_grad),
            is_parameter: false,
        })
    }
}
