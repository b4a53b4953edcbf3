//! The promises of a split, over seeded random jobs.

use forebay_order::{Deal, Dealt, EpochOrder, Home, Random, Sampling, Split};

fn plain_order(len: u64, shuffle: bool, seed: u64, epoch: u64) -> EpochOrder {
    EpochOrder::new(Sampling::each(len), shuffle, seed, epoch, 1)
}

/// For each step, the batch of each rank that takes it.
fn steps(
    order: &EpochOrder,
    positions: std::ops::Range<u64>,
    batch_size: usize,
    nodes: &[usize],
    uneven: bool,
) -> Vec<Vec<Vec<Dealt>>> {
    let deal = |rank| {
        Deal::new(positions.clone(), batch_size, false, Split { rank, nodes: nodes.into(), uneven })
    };
    let deals: Vec<_> = (0..nodes.len()).map(deal).collect();
    let step = |step| {
        let takers = deals.iter().filter(|deal| step < deal.own_steps());
        let batch = |deal: &Deal| {
            let batch = deal.batch(order, step);
            assert_eq!(batch.len(), deal.own_len(step));
            batch
        };
        takers.map(batch).collect()
    };
    (0..deals[0].steps()).map(step).collect()
}

fn positions(step: &[Vec<Dealt>]) -> Vec<u64> {
    let mut positions: Vec<_> = step.iter().flatten().map(|dealt| dealt.position).collect();
    positions.sort_unstable();
    positions
}

#[test]
fn every_sample_comes_once_in_equal_steps() {
    for seed in 0..3000 {
        let mut random = Random::new(seed);
        let len = random.below(1 << (seed % 9));
        let start = random.below(len + 1) * (seed % 2);
        let [ranks, batch_size, node_count] = [9, 6, 4].map(|most| 1 + random.below(most) as usize);
        let nodes: Vec<_> =
            (0..ranks).map(|_| random.below(node_count.min(ranks) as u64) as usize).collect();
        let (order, uneven) = (plain_order(len, random.chance(0.7), seed, 1), random.chance(0.3));
        let all = steps(&order, start..len, batch_size, &nodes, uneven);

        let can_be_whole = uneven || batch_size > 1 && len - start >= ranks as u64;
        let end = if can_be_whole { len } else { len - (len - start) % ranks as u64 };
        assert!(all.iter().flat_map(|step| positions(step)).eq(start..end), "seed {seed}");
        for (number, step) in all.iter().enumerate() {
            assert!(uneven || step.len() == ranks, "seed {seed}");
            assert!(
                step.iter().all(|batch| (1..=batch_size).contains(&batch.len())),
                "seed {seed}"
            );
            assert!(step.iter().flatten().all(|it| it.sample == order.sample(it.position)));
            assert!(number + 2 >= all.len() || positions(step).len() == ranks * batch_size);
            let resumed = steps(&order, positions(step)[0]..len, batch_size, &nodes, uneven);
            assert!(resumed == all[number..], "seed {seed}, resumed at step {number}");
            if number > 3 {
                break;
            }
        }
    }
}

/// A rank may take the first for the second, so they must deal alike.
#[test]
fn one_node_deals_as_a_node_for_each_rank_does() {
    let order = plain_order(1000, true, 0, 0);
    let [one, each] = [[0; 5], [0, 1, 2, 3, 4]].map(|nodes| {
        let all = steps(&order, 0..1000, 4, &nodes, false).concat().concat();
        all.iter().map(|dealt| dealt.sample).collect::<Vec<_>>()
    });
    assert_eq!(one, each);
}

#[test]
fn most_samples_go_to_one_node_in_every_epoch() {
    let (nodes, mut homes) = ([0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3], vec![None; 5120]);
    for epoch in 0..5 {
        let mut away = 0;
        for step in steps(&plain_order(5120, true, 0, epoch), 0..5120, 16, &nodes, false) {
            for (batch, node) in step.iter().zip(nodes) {
                for dealt in batch {
                    match dealt.home {
                        Home::Away => away += 1,
                        _ => assert_eq!(*homes[dealt.sample as usize].get_or_insert(node), node),
                    }
                }
            }
        }
        assert!(away < 5120 * 7 / 100, "{away}");
    }
}
