//! Sorting for the compiler's own lists.
//!
//! The standard library compiles a whole sort, some 5 KB, for each type and closure. These share one.

use std::cmp::Ordering;

use smallvec::SmallVec;

/// Stable sorts.
pub trait Order<T> {
    fn order_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K);

    fn order(&mut self)
    where
        T: Ord;
}

impl<T> Order<T> for [T] {
    fn order_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        order_by(self, |a, b| key(a).cmp(&key(b)));
    }

    fn order(&mut self)
    where
        T: Ord,
    {
        order_by(self, T::cmp);
    }
}

fn order_by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    for &[a, b] in &swaps(items.len(), &|a, b| compare(&items[a], &items[b])) {
        items.swap(a, b);
    }
}

/// The exchanges that put `count` items in order.
fn swaps(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> SmallVec<[[usize; 2]; 8]> {
    let mut sources: SmallVec<[usize; 8]> = (0..count).collect();
    sources.sort_by(|&a, &b| compare(a, b));
    let mut swaps = SmallVec::new();
    for start in 0..count {
        // Round one cycle of the permutation, marking each place as done.
        let mut place = start;
        loop {
            let source = std::mem::replace(&mut sources[place], place);
            if source == start {
                break;
            }
            swaps.push([place, source]);
            place = source;
        }
    }
    swaps
}

#[cfg(test)]
mod tests {
    use super::Order;

    #[test]
    fn it_agrees_with_the_standard_sort_on_every_short_list() {
        for length in 0..=6 {
            for code in 0..5usize.pow(length) {
                let list = (0..length).map(|place| (code / 5usize.pow(place) % 5, place));
                let (mut ours, mut theirs): (Vec<_>, Vec<_>) =
                    list.map(|item| (item, item)).unzip();
                ours.order_by_key(|item| item.0);
                theirs.sort_by_key(|item| item.0);
                assert_eq!(ours, theirs);
            }
        }
    }
}
