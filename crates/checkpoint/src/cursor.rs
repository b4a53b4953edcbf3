//! Takes fields from the front of bytes that may end too soon.

pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    /// An unsigned little-endian number of `len` bytes, at most eight.
    pub fn number(&mut self, len: usize) -> Option<usize> {
        Some(self.take(len)?.iter().rev().fold(0, |high, &byte| high << 8 | usize::from(byte)))
    }

    /// Numbers of these lengths.
    pub fn numbers<const N: usize>(&mut self, lens: [usize; N]) -> Option<[usize; N]> {
        let mut own = Cursor(self.take(lens.iter().sum())?);
        Some(lens.map(|len| own.number(len).unwrap_or_default()))
    }

    /// As many bytes as a number of `len` bytes in front of them says.
    pub fn counted(&mut self, len: usize) -> Option<&'a [u8]> {
        self.number(len).and_then(|count| self.take(count))
    }

    pub fn line(&mut self) -> Option<&'a str> {
        let len = self.0.iter().position(|&byte| byte == b'\n')?;
        str::from_utf8(&self.take(len + 1)?[..len]).ok()
    }
}
