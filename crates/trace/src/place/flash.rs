//! A small model of a flash drive: pages are written once, and blocks are erased whole.
//!
//! Each stream fills a block of its own. When free blocks run out, the block with the fewest valid
//! pages is cleaned, and those pages are written again to their stream. That is the amplification.

const BLOCK: usize = 256;
const NOWHERE: u32 = u32::MAX;
/// Cleaning needs room to copy to before it has freed any.
const RESERVE: usize = 2;

pub(super) struct Flash {
    /// Where each of the host's pages lies, and whose each place is.
    places: Vec<u32>,
    owners: Vec<u32>,
    valid: Vec<u32>,
    /// The stream of each block that is full.
    closed: Vec<Option<u8>>,
    free: Vec<usize>,
    /// The next place of each stream that has an open block.
    next: Vec<Option<usize>>,
    pub host_writes: u64,
    pub flash_writes: u64,
}

impl Flash {
    /// Holds `capacity` valid pages, with numbers below `numbers`, and has `spare` times as many more.
    pub fn new(capacity: usize, spare: f64, numbers: usize, streams: usize) -> Self {
        let blocks = (capacity as f64 * (1.0 + spare) / BLOCK as f64).round() as usize + RESERVE;
        Self {
            places: vec![NOWHERE; numbers],
            owners: vec![NOWHERE; blocks * BLOCK],
            valid: vec![0; blocks],
            closed: vec![None; blocks],
            free: (0..blocks).collect(),
            next: vec![None; streams],
            host_writes: 0,
            flash_writes: 0,
        }
    }

    pub fn write(&mut self, page: u32, stream: u8) {
        self.trim(page);
        while self.free.len() < RESERVE {
            self.clean();
        }
        self.program(page, stream);
        self.host_writes += 1;
    }

    pub fn trim(&mut self, page: u32) {
        let place = std::mem::replace(&mut self.places[page as usize], NOWHERE);
        if place != NOWHERE {
            self.owners[place as usize] = NOWHERE;
            self.valid[place as usize / BLOCK] -= 1;
        }
    }

    fn program(&mut self, page: u32, stream: u8) {
        let next = &mut self.next[usize::from(stream)];
        let place = next.unwrap_or_else(|| self.free.pop().expect("some are in reserve") * BLOCK);
        *next = Some(place + 1).filter(|it| it % BLOCK != 0);
        self.closed[place / BLOCK] = next.is_none().then_some(stream);
        (self.places[page as usize], self.owners[place]) = (place as u32, page);
        self.valid[place / BLOCK] += 1;
        self.flash_writes += 1;
    }

    fn clean(&mut self) {
        let closed = self.closed.iter().enumerate().filter_map(|(block, it)| Some((block, (*it)?)));
        let (block, stream) = closed.min_by_key(|it| self.valid[it.0]).expect("the drive is full");
        for place in block * BLOCK..(block + 1) * BLOCK {
            let page = self.owners[place];
            if page != NOWHERE {
                self.trim(page);
                self.program(page, stream);
            }
        }
        self.closed[block] = None;
        self.free.push(block);
    }

    /// The amplification of what `work` writes.
    pub fn measure(&mut self, work: impl FnOnce(&mut Self)) -> f64 {
        (self.host_writes, self.flash_writes) = (0, 0);
        work(self);
        self.flash_writes as f64 / self.host_writes as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::place::replay::CAPACITY;

    fn amplification(spare: f64, mut page: impl FnMut(u32) -> u32) -> f64 {
        let mut flash = Flash::new(CAPACITY, spare, CAPACITY, 1);
        (0..CAPACITY as u32).for_each(|page| flash.write(page, 0));
        let mut pass =
            |flash: &mut Flash| (0..CAPACITY as u32).for_each(|it| flash.write(page(it), 0));
        (0..2).for_each(|_| pass(&mut flash));
        flash.measure(pass)
    }

    #[test]
    fn uniform_random_writes_give_the_analytic_values() {
        let mut random = fastrand::Rng::with_seed(1);
        for spare in [0.07, 0.2, 0.3] {
            // The share of a block that is still valid when its turn comes: d = exp(-a(1 - d)).
            let valid = (0..10_000).fold(0.5, |d: f64, _| (-(1.0 + spare) * (1.0 - d)).exp());
            let analytic = 1.0 / (1.0 - valid);
            let simulated = amplification(spare, |_| random.u32(..CAPACITY as u32));
            println!("{spare}: {simulated:.3}, analytic {analytic:.3}");
            assert!((simulated / analytic - 1.0).abs() < 0.05, "{simulated} against {analytic}");
        }
    }

    #[test]
    fn sequential_overwrite_is_not_amplified() {
        assert_eq!(amplification(0.07, |page| page), 1.0);
    }
}
