//! What is done to a batch once all its samples are there.

use forebay_image::Mix;
use forebay_order::{Random, derive};

use crate::plan::Plan;
use crate::task::Tools;
use crate::tree::Chosen;
use crate::{Batch, Error, Output, Shape, Tree};

impl Plan {
    /// `position` is that of the batch's first place.
    pub fn complete(
        &self,
        mut batch: Batch,
        position: u64,
        tools: &mut Tools,
    ) -> Result<Batch, Error> {
        let pipeline = &self.job.pipeline;
        if let Some((tree, classes)) = &pipeline.mixing {
            let mut random = Random::new(derive(self.order.sample_seed(position), 3));
            batch.soft_labels = Some(self.mix(&mut batch, tree, *classes, &mut random)?);
            tools.stats.transform_time += tools.stopwatch.lap();
        }
        if let Some(callback) = pipeline.on_batch.as_ref().filter(|_| !batch.origins.is_empty()) {
            let failed = |raised| Error::Callback { path: "a batch".into(), raised };
            batch.called = Some(callback(&batch).map_err(failed)?);
            tools.stats.callback_time += tools.stopwatch.lap();
        }
        Ok(batch)
    }

    /// Returns each sample's share of each class.
    fn mix(
        &self,
        batch: &mut Batch,
        tree: &Tree<Mix>,
        classes: usize,
        random: &mut Random,
    ) -> Result<Vec<f32>, Error> {
        let mut shares = vec![0.0; batch.labels.len() * classes];
        for (row, &label) in shares.chunks_exact_mut(classes).zip(&batch.labels) {
            let beyond =
                || Error::Invalid(format!("cannot mix the label {label} into {classes} classes"));
            *row.get_mut(label as usize).ok_or_else(beyond)? = 1.0;
        }
        let mut mixes = Chosen::new();
        tree.choose(self.epoch, random, &mut mixes);
        for mix in mixes.into_iter().filter(|_| !batch.labels.is_empty()) {
            let stack = match &mut batch.outputs[0] {
                Output::Stacked(stack) => Some((stack.shape(), stack.bytes_mut())),
                Output::Each(_) => None,
            };
            let Some((Shape::Image(format), images)) = stack else {
                let cause =
                    "MixUp and CutMix need RGB images of one size; crop or resize them first";
                return Err(Error::Invalid(cause.into()));
            };
            let kept =
                mix.apply(images, format, random).map_err(|it| Error::Invalid(it.to_string()))?;
            let mut others = shares.clone();
            others.rotate_right(classes);
            shares
                .iter_mut()
                .zip(others)
                .for_each(|(own, other)| *own = other * (1.0 - kept) + *own * kept);
        }
        Ok(shares)
    }
}
