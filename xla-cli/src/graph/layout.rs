//! Places the boxes of an acyclic graph in rows, so that every edge runs downwards between boxes.
//!
//! General layout libraries take minutes over a model of a thousand ops. Programs are deep and
//! narrow, with a few values that are used all the way down, and this makes use of that: all the
//! edges from a box share one trunk, which has a point in each row that it passes. A fixed number
//! of sweeps then draws each point towards its neighbours.

const COLUMN_GAP: f64 = 14.0;
const ROW_GAP: f64 = 26.0;
const SINKING_ROWS: usize = 8;
const ORDERING_SWEEPS: usize = 12;
const SMOOTHING_SWEEPS: usize = 60;
/// Past this, the file would be too large for a browser.
const MAX_POINTS: usize = 500_000;

pub(super) struct Item<'a> {
    pub width: f64,
    pub height: f64,
    /// Earlier items, each once.
    pub reads: &'a [usize],
}

pub(super) struct Layout {
    /// One for each item, in order, then those of the trunks.
    pub points: Vec<Point>,
    /// The top and the bottom of each row.
    pub rows: Vec<(f64, f64)>,
    pub width: f64,
}

#[derive(Default)]
pub(super) struct Point {
    /// Of the middle.
    pub x: f64,
    pub row: usize,
    /// The points of the row above that lead here.
    pub above: Vec<usize>,
    below: Vec<usize>,
    width: f64,
}

/// `None` if the graph is too large.
pub(super) fn arrange(items: &[Item<'_>]) -> Option<Layout> {
    let mut points = connect(items, &assign_rows(items))?;
    let mut rows = vec![Vec::new(); points.iter().map(|point| point.row + 1).max().unwrap_or(0)];
    points.iter().enumerate().for_each(|(id, point)| rows[point.row].push(id));
    for sweep in 0..ORDERING_SWEEPS + SMOOTHING_SWEEPS {
        let (downwards, orders) = (sweep % 2 == 0, sweep < ORDERING_SWEEPS);
        for step in 0..rows.len() {
            let row = if downwards { step } else { rows.len() - 1 - step };
            settle(&mut points, &mut rows[row], !orders || downwards, !orders || !downwards);
        }
    }

    let left = points.iter().map(|point| point.x - point.width / 2.0).fold(f64::MAX, f64::min);
    points.iter_mut().for_each(|point| point.x -= left);
    let width = points.iter().map(|point| point.x + point.width / 2.0).fold(0.0, f64::max);
    let mut bottom = -ROW_GAP;
    let rows = rows.iter().map(|row| {
        // An edge that goes far sideways needs room to slope.
        let edges = row.iter().flat_map(|&id| points[id].above.iter().map(move |&from| (from, id)));
        let reach = edges.map(|(a, b)| (points[a].x - points[b].x).abs()).fold(0.0, f64::max);
        let top = bottom + ROW_GAP + (reach / 12.0).min(3.0 * ROW_GAP);
        let heights = row.iter().filter_map(|&id| items.get(id)).map(|item| item.height);
        bottom = top + heights.fold(0.0, f64::max);
        (top, bottom)
    });
    Some(Layout { rows: rows.collect(), points, width })
}

/// Each item lies just below what it reads. Then those near the top, which are weights and what is
/// done to prepare them, sink to just above their first readers.
fn assign_rows(items: &[Item<'_>]) -> Vec<usize> {
    let mut rows: Vec<usize> = Vec::new();
    for item in items {
        rows.push(item.reads.iter().map(|&source| rows[source] + 1).max().unwrap_or(0));
    }
    let mut first_readers = vec![usize::MAX; items.len()];
    for (id, item) in items.iter().enumerate().rev() {
        if rows[id] < SINKING_ROWS && first_readers[id] != usize::MAX {
            rows[id] = first_readers[id] - 1;
        }
        for &source in item.reads {
            first_readers[source] = first_readers[source].min(rows[id]);
        }
    }
    rows
}

fn connect(items: &[Item<'_>], rows: &[usize]) -> Option<Vec<Point>> {
    let boxes = items.iter().zip(rows);
    let mut points: Vec<_> =
        boxes.map(|(item, &row)| Point { row, width: item.width, ..Point::default() }).collect();
    // For each item, its own point and then that of its trunk in each row below.
    let mut trunks: Vec<_> = (0..items.len()).map(|id| vec![id]).collect();
    for (id, item) in items.iter().enumerate() {
        for &source in item.reads {
            let (trunk, length) = (&mut trunks[source], rows[id] - rows[source]);
            while trunk.len() < length {
                points.push(Point { row: rows[source] + trunk.len(), ..Point::default() });
                let (end, new) = (trunk[trunk.len() - 1], points.len() - 1);
                link(&mut points, end, new);
                trunk.push(new);
            }
            link(&mut points, trunk[length - 1], id);
            if points.len() > MAX_POINTS {
                return None;
            }
        }
    }
    Some(points)
}

fn link(points: &mut [Point], from: usize, to: usize) {
    points[from].below.push(to);
    points[to].above.push(from);
}

/// Sorts a row by where its neighbours would have each point, and puts the points as near to those
/// places as they can be without touching.
fn settle(points: &mut [Point], row: &mut [usize], heeds_above: bool, heeds_below: bool) {
    let wish = |id: usize| {
        let point = &points[id];
        let above = point.above.iter().filter(|_| heeds_above);
        let (mut sum, mut weight) = (point.x * 1e-3, 1e-3);
        for &other in above.chain(point.below.iter().filter(|_| heeds_below)) {
            // A trunk holds on to itself more than to its branches, and so stays straight.
            let pull = if point.width == 0.0 && points[other].width == 0.0 { 4.0 } else { 1.0 };
            (sum, weight) = (sum + pull * points[other].x, weight + pull);
        }
        (id, sum / weight, weight)
    };
    let mut wishes: Vec<_> = row.iter().map(|&id| wish(id)).collect();
    if heeds_above != heeds_below {
        wishes.sort_by(|a, b| a.1.total_cmp(&b.1));
    }

    // Points that would overlap move as one run, to the weighted mean of their wishes.
    struct Run {
        length: usize,
        shift: f64,
        weight: f64,
    }
    let (mut runs, mut packed, mut edge) = (Vec::<Run>::new(), Vec::new(), 0.0);
    for &(id, x, weight) in &wishes {
        let middle = edge + points[id].width / 2.0;
        edge += points[id].width + COLUMN_GAP;
        packed.push(middle);
        let mut run = Run { length: 1, shift: x - middle, weight };
        while let Some(last) = runs.pop_if(|last| last.shift > run.shift) {
            let weight = last.weight + run.weight;
            let shift = (last.shift * last.weight + run.shift * run.weight) / weight;
            run = Run { length: last.length + run.length, shift, weight };
        }
        runs.push(run);
    }
    let shifts = runs.iter().flat_map(|run| std::iter::repeat_n(run.shift, run.length));
    for (position, shift) in shifts.enumerate() {
        row[position] = wishes[position].0;
        points[row[position]].x = packed[position] + shift;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_overlaps_and_every_edge_leads_back_to_its_source() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut reads: Vec<Vec<usize>> = vec![Vec::new()];
        for id in 1..300 {
            let mut sources: Vec<_> = (0..random.usize(..3)).map(|_| random.usize(..id)).collect();
            sources.dedup();
            reads.push(sources);
        }
        let items: Vec<_> = (reads.iter())
            .map(|reads| Item { width: 20.0 + 200.0 * random.f64(), height: 30.0, reads })
            .collect();
        let Layout { points, width, .. } = arrange(&items).unwrap();

        for (id, point) in points.iter().enumerate() {
            assert!(point.x - point.width / 2.0 > -1e-6 && point.x + point.width / 2.0 <= width);
            for other in points[..id].iter().filter(|other| other.row == point.row) {
                assert!((point.x - other.x).abs() > (point.width + other.width) / 2.0);
            }
            assert!(point.above.iter().all(|&from| points[from].row + 1 == point.row));
        }
        let origin = |&(mut id): &usize| {
            while id >= items.len() {
                id = points[id].above[0];
            }
            id
        };
        for (point, reads) in points.iter().zip(&reads) {
            assert_eq!(&point.above.iter().map(origin).collect::<Vec<_>>(), reads);
        }
    }
}
