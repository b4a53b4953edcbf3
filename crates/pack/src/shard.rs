//! One tar file in the making, and its rows of the index.

use arrow_array::RecordBatch;
use forebay_dataset::Rows;
use forebay_image::Size;
use tar::{Builder, Header};

use crate::columns;
use crate::sample::{Converter, Sample};

const BLOCK: usize = 512;

pub(crate) struct Shard<'a> {
    converter: &'a Converter<'a>,
    first: usize,
    tar: Builder<Vec<u8>>,
    places: Rows,
    rows: Vec<usize>,
    shrunk: Vec<Option<(Size, Size)>>,
}

impl<'a> Shard<'a> {
    /// `first` is the number of its first sample in the pack.
    pub fn new(converter: &'a Converter, first: usize) -> Self {
        let (tar, places) = (Builder::new(Vec::new()), Rows::new(&converter.meta.stored));
        Self { converter, first, tar, places, rows: Vec::new(), shrunk: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        self.tar.get_ref().len()
    }

    /// Members are named by number, as keys may repeat or hold dots.
    pub fn push(&mut self, sample: Sample) {
        let mut places = vec![None; self.converter.meta.stored.len()];
        for member in sample.members {
            let (name, len) = (
                format!("{:09}.{}", self.first + self.rows.len(), member.extension),
                member.bytes.len(),
            );
            let mut header = Header::new_gnu();
            header.set_size(len as u64);
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            self.tar
                .append_data(&mut header, name, &member.bytes[..])
                .expect("the name is plain, and the tar in memory");
            let start = self.bytes() - len.next_multiple_of(BLOCK) + member.header;
            member.fields.iter().for_each(|&field| {
                places[field] = Some((start as u64, (len - member.header) as u64))
            });
        }
        self.places.push(&self.converter.dataset.key(sample.row), 0, places);
        self.rows.push(sample.row);
        self.shrunk.push(sample.shrunk);
    }

    pub fn finish(mut self) -> (Vec<u8>, RecordBatch) {
        let rows =
            self.places.finish(columns::of(self.converter.dataset, &self.rows, &self.shrunk));
        (self.tar.into_inner().expect("the tar is in memory"), rows)
    }
}
