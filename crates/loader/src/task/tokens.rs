//! Turns a window's bytes into token ids, and tells its documents apart.

use forebay_image::vectorised;

use super::{Task, Workbench};
use crate::assembly::Contents;
use crate::{Error, Shape, TokenField};

impl Task<'_> {
    pub(super) fn tokens(
        &self,
        fields: &[TokenField],
        workbench: &mut Workbench,
    ) -> Result<Contents, Error> {
        let Workbench { readers, ids, tools, .. } = workbench;
        let (windows, bytes) =
            (self.dataset.windows().expect("it has tokens"), self.read_first(readers, tools)?);
        let len = windows.cut.window as usize;
        let widen = |out: &mut [i64]| {
            vectorised(
                #[inline(always)]
                || windows.dtype.widen(bytes, out),
            )
        };
        let mut ends = Vec::new();
        if fields.iter().any(|&it| it != TokenField::Ids) {
            ids.resize(len, 0);
            widen(ids);
            ends = windows.boundaries(self.origin.row, ids);
            ends.push(len);
        }
        let fill = |(output, &field)| {
            let mut content = self.assembly.room(output, self.place, Shape::Integers(len))?;
            let (out, mut start) = (bytemuck::cast_slice_mut(content.bytes_mut()), 0);
            if field == TokenField::Ids {
                widen(out);
                return Ok(content);
            }
            for (document, &end) in (0..).zip(&ends) {
                match field {
                    TokenField::Documents => out[start..end].fill(document),
                    _ => out[start..end].iter_mut().zip(0..).for_each(|(out, it)| *out = it),
                }
                start = end;
            }
            Ok(content)
        };
        let contents = fields.iter().enumerate().map(fill).collect();
        tools.stats.decode_time += tools.stopwatch.lap();
        contents
    }
}
