//! Estimates a whole eval from a *pilot*, in which Inspect ran only a part of it. It is pure.
//!
//! The pilot's cost is known exactly. Its samples' tokens show how much one sample differs from the next, and so how far
//! the rest may stray from that rate. The range is the usual 95% interval for the sum of a finite population. A cost is
//! a weighted sum of input and output tokens, so it varies no more than whichever of them varies more.

use bigdecimal::RoundingMode;

use super::request::RunRequest;
use crate::base::{Dollars, Money, count, quoted};
use crate::format::{ReplayChoice, SegmentSetup};
use crate::report::{NextStep, Purchases};
use crate::rules::JobWish;
use crate::sources::inspect::TaskPart;

/// Fewer say too little about their spread.
const SAMPLES_MIN: usize = 5;

/// `cost` is that of all the replies that the pilot got, whether it bought them or not.
pub fn advice(
    parts: &[TaskPart],
    cost: &Money,
    books: &Purchases,
    setup: &SegmentSetup,
    request: &RunRequest,
) -> Option<NextStep> {
    let (done, all) =
        parts.iter().fold((0, 0), |(done, all), it| (done + it.tokens.len(), all + it.samples));
    if done == all || !cost.is_positive() {
        return None;
    }
    let part = format!("That was {done} of {}", count(all, "sample"));
    if parts.iter().any(|it| it.tokens.len() < SAMPLES_MIN.min(it.samples)) {
        return Some(NextStep::note(format!(
            "{part}, which is too few to tell what all would cost. That takes at least {SAMPLES_MIN} of each task."
        )));
    }
    // Nothing shows each task's part of the cost, so the range spans all of theirs.
    let ranges: Vec<_> = parts.iter().map(factors).collect::<Option<_>>()?;
    let times = |factor: f64| cost.times(&Money::new((factor * 1000.0).round() as i64, 3));
    let low = times(ranges.iter().map(|it| it.0).fold(f64::INFINITY, f64::min));
    let high = times(ranges.iter().map(|it| it.1).fold(0.0, f64::max));
    let (from, to) = (Dollars::Rounded.at_least(&low), Dollars::Rounded.at_most(&high));
    let range = if low == high {
        format!("about {}", Dollars::Rounded.about(&low))
    } else {
        format!("{from} to {to}")
    };
    let estimate = format!(
        "{part}. If the rest are like them, all would cost {range}, with this pilot's {} included.",
        Dollars::Rounded.about(cost)
    );
    let Some(mut whole) = request.without_limit() else {
        return Some(NextStep::note(format!(
            "{estimate} To run them all and reuse these replies, lift the limit and add --replay all."
        )));
    };
    let rest = &high - cost;
    let needed =
        (&(&books.allowance - &books.remaining) + &rest).with_decimals(2, RoundingMode::Ceiling);
    let mut how = "To run them all and reuse these replies".to_owned();
    let has_own_allowance = setup.budget.as_ref().is_none_or(|it| !it.sets_allowance);
    let caps = setup.stop_at_usd.iter().chain(has_own_allowance.then_some(&books.allowance));
    if caps.min().is_some_and(|cap| needed > *cap) {
        if has_own_allowance {
            // The room that the pilot had for its calls in flight is kept.
            whole.allowance = Some(&needed + &books.allowance);
        }
        how += &format!(", and stop at {}", Dollars::Exact.about(&needed));
        whole.stop_at = Some(needed);
    }
    // A budget is not this store's alone, so no line raises it in passing.
    if let Some((terms, (left, _))) = setup.budget.as_ref().zip(books.budget.as_ref())
        && rest > *left
    {
        let (lacking, file) =
            (Dollars::Rounded.at_most(&(&rest - left)), quoted(terms.path.as_str()));
        how = format!(
            "The budget may be {lacking} short, so first raise it with `attestor budget {file} --allowance USD`. {how}"
        );
    }
    let wish = JobWish { replay: Some(ReplayChoice::All), ..request.wish };
    Some(NextStep::run(format!("{estimate} {how}:"), whole.again(wish, false)))
}

/// The least and the most that the whole task is likely to cost, as multiples of its pilot. `None` if no tokens show.
fn factors(part: &TaskPart) -> Option<(f64, f64)> {
    let (done, all) = (part.tokens.len() as f64, part.samples as f64);
    if done >= all {
        return Some((1.0, 1.0));
    }
    let spread_of = |side: usize| {
        let counts = || part.tokens.iter().map(|tokens| tokens[side] as f64);
        let mean = counts().sum::<f64>() / done;
        let variance = counts().map(|it| (it - mean).powi(2)).sum::<f64>() / (done - 1.0);
        (mean > 0.0).then(|| variance.sqrt() / mean)
    };
    let spread = [0, 1].into_iter().filter_map(spread_of).reduce(f64::max)?;
    // This is Student's t to within 1%.
    let t = 1.96 + 2.4 / (done - 1.0) + 3.5 / (done - 1.0).powi(2);
    let margin = t * spread * ((all - done) * all / done).sqrt();
    Some((((all - margin) / done).max(1.0), (all + margin) / done))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_holds_the_whole_cost_nine_times_in_ten_or_more() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut hits = 0;
        for _ in 0..500 {
            let all: Vec<_> =
                (0..200).map(|_| [random.u64(100..900), random.u64(10..40).pow(2)]).collect();
            let cost = |samples: &[[u64; 2]]| {
                samples.iter().map(|it| it[0] + 5 * it[1]).sum::<u64>() as f64
            };
            let (low, high) =
                factors(&TaskPart { samples: 200, tokens: all[..10].to_vec() }).unwrap();
            hits += u32::from((low..=high).contains(&(cost(&all) / cost(&all[..10]))));
            assert!(high < 2.5 * 20.0);
        }
        assert!(hits >= 450, "{hits} of 500");
    }

    #[test]
    fn equal_samples_leave_no_doubt() {
        assert_eq!(factors(&TaskPart { samples: 50, tokens: vec![[7, 3]; 5] }), Some((10.0, 10.0)));
    }
}
