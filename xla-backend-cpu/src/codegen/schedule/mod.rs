//! Chooses a piece's loops: which variable runs across the lanes, how many lanes, and in what order.

mod streamed;

use smallvec::SmallVec;
use xla_jit::Target;

use super::point::TILE;
use super::sums::{BLOCK_STEPS, Blocks};
use super::transpose::Transposition;
use crate::nest::{Access, Piece, Role};

/// Rows of a wide column sum that are added between two visits to the sums in memory.
const ROWS_PER_PASS: i64 = 8;

/// A loop with this many rounds for each task is shared evenly enough.
const ROUNDS_PER_TASK: i64 = 2;

/// The most bytes of a wide column sum's results that are in progress at once.
const STRIP_BYTES: usize = 8 << 10;

/// This many independent chains hide each op's latency, which is worth even the spills they cause.
const CHAINS: i64 = 4;

/// Up to this [`Piece::cost`], a point is a few loads and little else.
const LIGHT_COST: u64 = 12;

/// More rows than this in a block of sums would compete for the sets of the cache.
const MOST_JAMMED_ROWS: i64 = 8;

pub(super) struct Schedule {
    /// What is left of this variable inside all the loops is the lanes.
    pub vector: Option<usize>,
    pub outer: SmallVec<[Level; 4]>,
    /// The loops that carry the accumulators.
    pub fold: SmallVec<[Level; 4]>,
    /// How the blocks of a long sum are added up.
    pub blocks: Option<Blocks>,
    /// How many of the fold's loops, or of those over its passes, go from block to block.
    pub levels_between_blocks: usize,
    /// With one, the last two outer loops run over a staged tile.
    pub transposition: Option<Transposition>,
    /// What is left of this variable inside the outer loops is folded side by side, sharing loads.
    pub jammed: Option<usize>,
    /// Loads that move with this variable are fetched so many of its steps ahead.
    pub lookahead: Option<(usize, i64)>,
    /// Whether the loops are written out.
    pub is_unrolled: bool,
}

/// A loop over a variable, in blocks of `step`. What does not fill a block follows it.
#[derive(Clone, Copy)]
pub(super) struct Level {
    pub var: usize,
    pub step: i64,
    /// Whether tasks divide this loop among them.
    pub is_shared: bool,
}

impl Schedule {
    /// The order of a sum follows from `piece`, `extents` and `target`, never from the other arguments.
    pub fn new(
        piece: &Piece,
        extents: &[i64],
        tasks: usize,
        unrolls_tiny: bool,
        target: Target,
    ) -> Self {
        let is_unrolled = unrolls_tiny && piece.is_tiny();
        let moving = || (0..extents.len()).filter(|&var| extents[var] > 1);
        let is_thin = |var: usize| piece.thin_vars.is_some_and(|vars| vars >> var & 1 == 1);
        let candidates =
            moving().rev().filter(|&var| !is_unrolled && !is_thin(var)).map(Some).chain([None]);
        let costs =
            candidates.filter_map(|var| Some((var, cost_per_point(piece, extents, var, target)?)));
        let vector = costs.min_by(|a, b| a.1.total_cmp(&b.1)).and_then(|(var, _)| var);
        let level = |var, step| Level { var, step, is_shared: false };
        let natural = moving().map(|var| {
            level(var, if Some(var) == vector { lanes(piece, extents[var], target) } else { 1 })
        });
        let (fold, outer) = natural.partition(|level| piece.vars[level.var].1 == Role::Fold);
        let mut schedule = Self {
            vector,
            outer,
            fold,
            blocks: None,
            levels_between_blocks: 0,
            transposition: None,
            jammed: None,
            lookahead: None,
            is_unrolled,
        };

        if let Some(thin) = piece.thin_vars.filter(|_| piece.stores_its_accumulator()) {
            schedule.stream(piece, extents, thin, tasks as i64, target);
        } else if let Some(across) =
            schedule.outer.iter().position(|level| Some(level.var) == vector)
        {
            let (var, width) = (schedule.outer[across].var, schedule.outer[across].step);
            if let Some(rows) = schedule.rows_that_share_a_load(piece, var) {
                schedule.jam(piece, extents, rows, across, target);
            } else if let Some(rows) = schedule.far_apart_rows(piece, extents, var, width) {
                let across = schedule.outer.remove(across);
                let strip = schedule.strip(piece, extents, across, tasks as i64);
                schedule.outer.extend([level(var, strip), level(rows, ROWS_PER_PASS), across]);
            } else if let Some(vars @ Transposition { minor, .. }) =
                Transposition::find(piece, extents, var)
            {
                let (along, down) = TILE;
                schedule.outer.retain(|level| level.var != var && level.var != minor);
                schedule.outer.extend([
                    level(minor, along),
                    level(var, down),
                    level(minor, 1),
                    level(var, width.min(16)),
                ]);
                schedule.transposition = Some(vars);
            }
        }
        if vector.is_none() && piece.stores_each_step && !is_unrolled {
            schedule.jam_scans(piece);
        }
        if piece.is_float_sum() {
            schedule.cut_into_blocks(extents);
        }
        if tasks > 1 {
            schedule.share(piece, extents, tasks as i64);
        }
        schedule
    }

    /// If the fold is made in passes, with its accumulators in memory between them, the outermost
    /// loop over those.
    pub fn first_level_of_passes(&self) -> Option<usize> {
        self.outer.iter().position(|outer| self.fold.iter().any(|fold| outer.var == fold.var))
    }

    /// The level of a short fold's rows, if they all read the same vectors, as those of a product do.
    fn rows_that_share_a_load(&self, piece: &Piece, across: usize) -> Option<usize> {
        let [fold] = self.fold[..] else { return None };
        let is_light = piece.accumulators.len() == 1
            && !piece.stores_each_step
            && piece.cost() <= LIGHT_COST
            && piece.exprs.values().all(|typed| !typed.ty.is_complex());
        let is_shared_by = |row: usize, load: Access<'_>| {
            let moves = |var| piece.step(load.at, var) != Some(0);
            moves(across) && moves(fold.var) && !moves(row)
        };
        self.outer.iter().rposition(|level| {
            is_light
                && piece.vars[level.var].1 == Role::Parallel
                && piece.loads().any(|load| is_shared_by(level.var, load))
        })
    }

    /// Sizes two of the outer levels so that their block of sums fills the registers.
    fn jam(&mut self, piece: &Piece, extents: &[i64], rows: usize, across: usize, target: Target) {
        let lanes = target.vector_bytes() as u64 / lane_bytes(piece) as u64;
        // A quarter of the registers is for the operands. The block is about as wide as it is high.
        let sums = target.vector_registers() as u64 * 3 / 4;
        let needed = (extents[self.outer[across].var] as u64).div_ceil(lanes);
        let width = needed.div_ceil(needed.div_ceil(sums.isqrt()));
        self.outer[across].step = (width * lanes) as i64;
        self.outer[rows].step = ((sums / width) as i64).min(MOST_JAMMED_ROWS);
        self.jammed = Some(self.outer[rows].var);
    }

    /// Each step of a scan waits for the one before, so a few light scans run side by side.
    fn jam_scans(&mut self, piece: &Piece) {
        if let Some(rows) = self.outer.last_mut().filter(|_| piece.cost() <= LIGHT_COST) {
            rows.step = CHAINS;
            self.jammed = Some(rows.var);
        }
    }

    /// The variable of a fold down long rows, where walking each column in turn would waste the cache.
    fn far_apart_rows(
        &self,
        piece: &Piece,
        extents: &[i64],
        across: usize,
        width: i64,
    ) -> Option<usize> {
        let [Level { var, .. }] = self.fold[..] else { return None };
        let is_spread = |load: Access<'_>| {
            let stride = piece.step(load.at, var).unwrap_or(0) * load.ty.byte_size() as i64;
            piece.step(load.at, across) == Some(1)
                && stride.saturating_mul(extents[var]) > 128 << 10
        };
        let is_wide = extents[across] > 2 * width && extents[var] > 2 * ROWS_PER_PASS;
        (piece.stores_its_accumulator() && is_wide && piece.loads().any(is_spread)).then_some(var)
    }

    /// How many columns are folded in passes together. With no other loop to share, tasks share these.
    fn strip(&self, piece: &Piece, extents: &[i64], across: Level, tasks: i64) -> i64 {
        let most = (STRIP_BYTES / piece.exprs[piece.stores[0].value].ty.byte_size()) as i64;
        let shares =
            if self.outer.iter().any(|level| extents[level.var] >= tasks) { 1 } else { tasks };
        let rounds = (extents[across.var] as u64).div_ceil((shares * across.step) as u64) as i64;
        most.min(rounds * across.step)
    }

    /// Gives a long sum loops over blocks, outside as many of its loops as fit in one block.
    fn cut_into_blocks(&mut self, extents: &[i64]) {
        let rounds = |level: &Level| (extents[level.var] as u64).div_ceil(level.step as u64) as i64;
        let steps = self.fold.iter().map(rounds).fold(1, i64::saturating_mul);
        if let Some(index) = self.first_level_of_passes() {
            // Each pass is summed alone, and counts as one step of its block.
            let passes = index..self.outer.len() - 1;
            let (mut split, mut inner) = (passes.end - 1, 1);
            while split > passes.start && inner * rounds(&self.outer[split]) <= BLOCK_STEPS {
                (inner, split) = (inner * rounds(&self.outer[split]), split - 1);
            }
            self.blocks = Blocks::of(steps, self.outer[passes.end - 1].step * BLOCK_STEPS);
            if self.blocks.is_some() {
                let level = self.outer[split];
                self.outer
                    .insert(split, Level { step: level.step * (BLOCK_STEPS / inner), ..level });
                self.levels_between_blocks = split + 1 - index;
            }
            return;
        }
        let mut inner = 1;
        for (index, level) in self.fold.clone().into_iter().enumerate().rev() {
            let most = BLOCK_STEPS / inner;
            if rounds(&level) <= most {
                inner *= rounds(&level);
                continue;
            }
            // Blocks that leave no whole rounds over need only one copy of the loop.
            let whole = extents[level.var] / level.step;
            let count = (most / 2 + 1..=most).rfind(|count| whole % count == 0).unwrap_or(most);
            self.blocks = Blocks::of(steps, count * inner);
            if self.blocks.is_some() {
                self.fold.insert(index, Level { step: level.step * count, ..level });
                self.levels_between_blocks = index + 1;
            }
            return;
        }
    }

    /// Marks the outermost loop that is long enough to share, or else the longest.
    fn share(&mut self, piece: &Piece, extents: &[i64], tasks: i64) {
        let outer = self.outer.clone();
        let is_first =
            |index: usize| outer[..index].iter().all(|level| level.var != outer[index].var);
        let candidates = (0..outer.len())
            .filter(|&i| is_first(i) && piece.vars[outer[i].var].1 == Role::Parallel);
        let rounds = |index: usize| {
            (extents[outer[index].var] / outer[index].step).min(tasks * ROUNDS_PER_TASK)
        };
        if let Some(index) = candidates.rev().max_by_key(|&index| rounds(index)) {
            self.outer[index].is_shared = true;
        }
    }
}

/// In the units of [`Piece::cost`]. `None` if the variable cannot run across lanes.
fn cost_per_point(
    piece: &Piece,
    extents: &[i64],
    var: Option<usize>,
    target: Target,
) -> Option<f64> {
    let work = piece.cost() as f64;
    let Some(var) = var else {
        // A lone accumulator waits for its own last value.
        return Some(if piece.accumulators.is_empty() { work } else { work.max(7.0) });
    };
    let role = piece.vars[var].1;
    let is_guarded = piece
        .stores
        .iter()
        .flat_map(|store| &store.guards)
        .any(|guard| piece.step(&guard.0, var) != Some(0));
    // A tiny fold keeps one order, whether or not it is written out.
    let is_in_order =
        role == Role::Fold && (piece.merge.is_none() || piece.stores_each_step || piece.is_tiny());
    if role == Role::Ordered || is_guarded || is_in_order {
        return None;
    }
    let load_cost = |load: Access<'_>| match piece.step(load.at, var) {
        Some(0 | 1) => 0.0,
        Some(_) => 1.3,
        None => 4.0,
    };
    let mut per_lane: f64 = piece.loads().map(load_cost).sum();
    let folds = (0..extents.len()).filter(|&each| piece.vars[each].1 == Role::Fold);
    let steps_per_store =
        if piece.stores_each_step { 1.0 } else { folds.map(|each| extents[each] as f64).product() };
    // A scan's far rows would all compete for the same few sets of the cache.
    if piece.stores_each_step
        && piece.writes().any(|write| piece.step(write.at, var).is_none_or(|step| step > 64))
    {
        return None;
    }
    for write in piece.writes() {
        per_lane += match (role, piece.step(write.at, var)?) {
            // Folding the lanes together, once for each result.
            (Role::Fold, _) => 14.0,
            (_, 1) => 0.0,
            _ => 3.0,
        } / steps_per_store;
    }
    let registers = (extents[var] as usize).div_ceil(target.vector_bytes() / 4);
    Some(per_lane + work * registers as f64 / extents[var] as f64)
}

fn lanes(piece: &Piece, extent: i64, target: Target) -> i64 {
    // A small matrix's formula has chains enough of its own, and values enough to spill.
    if piece.stores.iter().filter(|store| store.output == 0).count() > 1 {
        return target.vector_bytes() as i64 / lane_bytes(piece);
    }
    let most = interleaved_lanes(target, 4);
    let is_short_chain =
        piece.accumulators.is_empty() && piece.cost() < LIGHT_COST && extent > most;
    if is_short_chain { most / 2 } else { interleaved_lanes(target, lane_bytes(piece)) }
}

/// The lanes of a vector that keeps the CPU busy.
pub(super) fn interleaved_lanes(target: Target, lane_bytes: i64) -> i64 {
    CHAINS * target.vector_bytes() as i64 / lane_bytes
}

/// Whether a piece is a few vectors of `short`, so that longer ones would gain nothing.
pub(super) fn is_little(piece: &Piece, short: Target) -> bool {
    let lanes = interleaved_lanes(short, lane_bytes(piece));
    piece.points() <= (CHAINS * lanes) as u64 && piece.vars.iter().all(|var| var.0 <= lanes)
}

/// The size of the widest lanes that a piece works on.
fn lane_bytes(piece: &Piece) -> i64 {
    let is_wide = piece.exprs.values().any(|typed| typed.ty.byte_size() >= 8 && typed.vars != 0);
    if is_wide { 8 } else { 4 }
}
