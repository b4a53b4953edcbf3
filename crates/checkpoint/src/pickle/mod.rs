//! Protocol 2 of Python's pickle, as far as `torch.load(weights_only=True)` takes it.

mod read;
mod write;

pub use read::{Document, Id, Node};
pub(crate) use write::Kept;
pub use write::{Container, Pickler};

const REBUILD_TYPED: &str = "torch._utils._rebuild_tensor_v2";
const REBUILD_UNTYPED: &str = "torch._utils._rebuild_tensor_v3";
const REBUILD_PARAMETER: &str = "torch._utils._rebuild_parameter";
/// The class of a `state_dict`.
pub const ORDERED_DICT: &str = "collections.OrderedDict";

/// The operations, by their names in Python's `pickletools`.
mod op {
    pub const APPEND: u8 = b'a';
    pub const APPENDS: u8 = b'e';
    pub const BINFLOAT: u8 = b'G';
    pub const BINGET: u8 = b'h';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const BINPERSID: u8 = b'Q';
    pub const BINPUT: u8 = b'q';
    pub const BINUNICODE: u8 = b'X';
    pub const BUILD: u8 = b'b';
    pub const EMPTY_DICT: u8 = b'}';
    pub const EMPTY_LIST: u8 = b']';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const GLOBAL: u8 = b'c';
    pub const LONG1: u8 = 0x8a;
    pub const LONG_BINGET: u8 = b'j';
    pub const LONG_BINPUT: u8 = b'r';
    pub const MARK: u8 = b'(';
    pub const NEWFALSE: u8 = 0x89;
    pub const NEWOBJ: u8 = 0x81;
    pub const NEWTRUE: u8 = 0x88;
    pub const NONE: u8 = b'N';
    pub const PROTO: u8 = 0x80;
    pub const REDUCE: u8 = b'R';
    pub const SETITEM: u8 = b's';
    pub const SETITEMS: u8 = b'u';
    pub const STOP: u8 = b'.';
    pub const TUPLE: u8 = b't';
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
}
