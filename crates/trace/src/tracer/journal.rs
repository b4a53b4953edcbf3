//! The record of every file, kept on disk so that the tracer's memory does not grow with them.
//!
//! Records have one size and lie in the order of birth. Those of living files also form the chains
//! of a hash table by inode, of which only the heads are in memory.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use forebay_tiers::{Class, Config, Existing};

use super::inspect::{Inode, Stat};

const CHAIN_BITS: u32 = 20;

/// A record's number, from 1.
pub(super) type Id = u64;

/// Where some paths lie in the file of names.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq)]
#[repr(C)]
pub(super) struct Names {
    offset: u64,
    len: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Record {
    pub id: Id,
    next_in_chain: Id,
    pub inode: Inode,
    /// Times are seconds from the start, and NaN for never.
    pub born: f64,
    pub died: f64,
    pub unlinked: f64,
    /// As [`Stat`] has them.
    pub modified: f64,
    pub modified_before: f64,
    pub size: u64,
    pub size_before: u64,
    pub allocated: u64,
    pub written: u64,
    pub syncs: u64,
    pub first_name: Names,
    pub names: Names,
    /// How many folders had moved when it got these names.
    pub moves: u64,
    pub process_name: [u8; 16],
    pub process: i32,
    /// The process and the descriptor that last opened it for writing.
    pub writer: [i32; 2],
    pub phase: u32,
    pub flags: u32,
    pub hint: u32,
}

pub(super) mod flag {
    pub const IN_MEMORY: u32 = 1;
    pub const COUNTS_BLOCKS: u32 = 1 << 1;
    pub const EXISTED: u32 = 1 << 2;
    pub const APPENDED: u32 = 1 << 3;
    pub const SYNCHRONOUS: u32 = 1 << 4;
    /// It was given its size beforehand, as files are that will be mapped.
    pub const SIZED: u32 = 1 << 5;
    pub const OVERWRITTEN: u32 = 1 << 6;
    pub const LOST: u32 = 1 << 7;
}

impl Record {
    pub fn new(inode: Inode, born: f64) -> Self {
        Self { inode, born, died: f64::NAN, unlinked: f64::NAN, ..Self::zeroed() }
    }

    pub fn is(&self, flags: u32) -> bool {
        self.flags & flags == flags
    }

    pub fn is_alive(&self) -> bool {
        self.died.is_nan()
    }

    pub fn measure(&mut self, stat: &Stat) {
        (self.size, self.allocated, self.modified) = (stat.size, stat.allocated, stat.modified);
    }
}

pub(super) struct Journal {
    records: File,
    names: File,
    count: u64,
    names_len: u64,
    chains: Vec<Id>,
}

impl Journal {
    /// In the checkpoint tier: the scratch tier is memory.
    pub fn create(config: &Config) -> io::Result<Self> {
        let place = config.place(Class::Checkpoint);
        let nameless = || {
            let make = |path: &_| place.open(path, Existing::Refuse);
            io::Result::Ok(tempfile::Builder::new().make_in(&place.path, make)?.into_file())
        };
        let files = place.create().and_then(|()| Ok((nameless()?, nameless()?)));
        let (records, names) = files.map_err(|error| {
            io::Error::other(format!("cannot keep a journal in {}: {error}", place.path.display()))
        })?;
        Ok(Self { records, names, count: 0, names_len: 0, chains: vec![0; 1 << CHAIN_BITS] })
    }

    pub fn add(&mut self, record: &mut Record) -> io::Result<()> {
        (record.id, record.next_in_chain) = (self.count + 1, self.chains[chain(record.inode)]);
        self.write(record)?;
        (self.count, self.chains[chain(record.inode)]) = (record.id, record.id);
        Ok(())
    }

    pub fn get(&self, id: Id) -> io::Result<Record> {
        let mut record = Record::zeroed();
        self.records.read_exact_at(bytes_of_mut(&mut record), place(id)).map(|()| record)
    }

    /// The living file with this inode.
    pub fn find(&self, inode: Inode) -> io::Result<Option<Record>> {
        self.search(inode, |it| it.inode == inode)
    }

    /// Changes a record, unless its file has died. It may die in the change.
    pub fn change(&mut self, id: Id, change: impl FnOnce(&mut Record)) -> io::Result<()> {
        let mut record = self.get(id)?;
        if !record.is_alive() {
            return Ok(());
        }
        change(&mut record);
        self.write(&record)?;
        if record.is_alive() {
            Ok(())
        } else if let head = &mut self.chains[chain(record.inode)]
            && *head == id
        {
            *head = record.next_in_chain;
            Ok(())
        } else {
            let before = self.search(record.inode, |it| it.next_in_chain == id)?;
            before.map_or(Ok(()), |it| {
                self.write(&Record { next_in_chain: record.next_in_chain, ..it })
            })
        }
    }

    pub fn store_names(&mut self, paths: &[PathBuf]) -> io::Result<Names> {
        let paths: Vec<_> = paths.iter().map(|it| it.as_os_str().as_bytes()).collect();
        let (bytes, offset) = (paths.join(&0), self.names_len);
        self.names.write_all_at(&bytes, offset)?;
        self.names_len += bytes.len() as u64;
        Ok(Names { offset, len: bytes.len() as u64 })
    }

    /// At least one.
    pub fn names(&self, names: Names) -> io::Result<Vec<PathBuf>> {
        let mut bytes = vec![0; names.len as usize];
        self.names.read_exact_at(&mut bytes, names.offset)?;
        Ok(bytes.split(|&it| it == 0).map(|it| OsStr::from_bytes(it).into()).collect())
    }

    pub fn records(&self) -> io::Result<impl Iterator<Item = io::Result<Record>>> {
        let mut reader = BufReader::with_capacity(1 << 16, &self.records);
        reader.rewind()?;
        Ok((0..self.count).map(move |_| {
            let mut record = Record::zeroed();
            reader.read_exact(bytes_of_mut(&mut record)).map(|()| record)
        }))
    }

    fn search(&self, inode: Inode, wanted: impl Fn(&Record) -> bool) -> io::Result<Option<Record>> {
        let mut id = self.chains[chain(inode)];
        while id != 0 {
            match self.get(id)? {
                record if wanted(&record) => return Ok(Some(record)),
                record => id = record.next_in_chain,
            }
        }
        Ok(None)
    }

    fn write(&self, record: &Record) -> io::Result<()> {
        self.records.write_all_at(bytes_of(record), place(record.id))
    }
}

fn place(id: Id) -> u64 {
    (id - 1) * size_of::<Record>() as u64
}

fn chain([device, number]: Inode) -> usize {
    ((number ^ device.rotate_left(32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CHAIN_BITS))
        as _
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn files_in_one_chain_are_found_until_they_die() {
        let [records, names] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let chains = vec![0; 1 << CHAIN_BITS];
        let mut journal = Journal { records, names, count: 0, names_len: 0, chains };
        let inodes: Vec<_> = (0..).map(|it| [1, it]).filter(|&it| chain(it) == 7).take(6).collect();
        let (mut alive, mut random) = (HashMap::new(), fastrand::Rng::with_seed(0));
        for _ in 0..500 {
            let inode = *random.choice(&inodes).unwrap();
            if let Some(id) = alive.remove(&inode) {
                journal.change(id, |it| it.died = 1.0).unwrap();
            } else {
                let mut record = Record::new(inode, 0.0);
                journal.add(&mut record).unwrap();
                alive.insert(inode, record.id);
            }
            for inode in &inodes {
                assert_eq!(
                    journal.find(*inode).unwrap().map(|it| it.id),
                    alive.get(inode).copied()
                );
            }
        }
    }
}
