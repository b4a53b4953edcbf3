//! Lists of steps with random choices among them.

use forebay_order::Random;
use smallvec::SmallVec;

/// A thumbnail takes so little time that an allocation would show.
pub(crate) type Chosen<'a, Leaf> = SmallVec<[&'a Leaf; 8]>;

/// Stands for a flat list of leaves, which may differ from sample to sample.
pub enum Tree<Leaf> {
    /// One step.
    Leaf(Leaf),
    /// All in turn.
    All(Vec<Self>),
    /// All in a random order.
    Shuffled(Vec<Self>),
    /// One of them, by weight.
    OneOf(Vec<(f64, Self)>),
    /// The last one whose first epoch has come.
    ByEpoch(Vec<(u64, Self)>),
}

impl<Leaf> Tree<Leaf> {
    /// Appends the leaves that are chosen.
    pub(crate) fn choose<'a>(
        &'a self,
        epoch: u64,
        random: &mut Random,
        chosen: &mut Chosen<'a, Leaf>,
    ) {
        let one = match self {
            Self::Leaf(leaf) => return chosen.push(leaf),
            Self::All(all) => return all.iter().for_each(|it| it.choose(epoch, random, chosen)),
            Self::Shuffled(all) => {
                let mut order = Vec::from_iter(all);
                random.shuffle(&mut order);
                return order.into_iter().for_each(|it| it.choose(epoch, random, chosen));
            }
            Self::OneOf(options) => {
                let mut left = random.uniform(0.0, options.iter().map(|it| it.0).sum());
                let is_reached = |option: &&(f64, Self)| {
                    left -= option.0;
                    left < 0.0
                };
                options.iter().find(is_reached).or(options.last()).map(|it| &it.1)
            }
            Self::ByEpoch(stages) => stages.iter().rfind(|it| it.0 <= epoch).map(|it| &it.1),
        };
        one.into_iter().for_each(|it| it.choose(epoch, random, chosen));
    }

    pub(crate) fn any(&self, test: &impl Fn(&Leaf) -> bool) -> bool {
        match self {
            Self::Leaf(leaf) => test(leaf),
            Self::All(all) | Self::Shuffled(all) => all.iter().any(|it| it.any(test)),
            Self::OneOf(options) => options.iter().any(|it| it.1.any(test)),
            Self::ByEpoch(stages) => stages.iter().any(|it| it.1.any(test)),
        }
    }
}
