//! A layered graph layout, left to right. It assigns nodes to columns, orders each column to reduce edge crossings, and
//! then moves each cell as close to its neighbors as that order allows.
//!
//! An edge that spans several columns is routed through a lane: a chain of dummy cells, one in each column between its
//! ends. Edges from one node share a lane, and so do edges to one node, which keeps a wide fan-in or fan-out readable
//! and its cost linear.

use crate::Edge;
use std::collections::BTreeMap;

pub const NODE_HEIGHT: f64 = 46.0;
/// `LEFT` and `RIGHT` are the indices into `Cell::neighbors`.
pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;
const ROW_GAP: f64 = 16.0;
/// The limit on dummy cells. Beyond it, the longest edges are drawn directly, behind the nodes.
const MAX_LANE_CELLS: usize = 200_000;
/// The number of round trips over the columns, both to order the cells and to align them.
const SWEEP_COUNT: usize = 4;

/// A node, or the dummy cell of a lane in one column.
#[derive(Clone, Default)]
pub struct Cell {
    pub column: usize,
    /// The vertical center, measured from the top of the image.
    pub y: f64,
    /// The indices of the adjacent cells on each side, `LEFT` and `RIGHT`.
    pub neighbors: [Vec<usize>; 2],
}

pub struct Layout {
    /// The graph's nodes at their own indices, followed by the dummy cells.
    pub cells: Vec<Cell>,
    /// Each column's cells from top to bottom.
    pub columns: Vec<Vec<usize>>,
    pub height: f64,
    node_count: usize,
}

impl Layout {
    pub fn new(node_count: usize, edges: &[Edge]) -> Self {
        let columns = assign_columns(node_count, edges).into_iter();
        let cells = columns.map(|column| Cell { column, ..Cell::default() }).collect();
        let mut layout = Self { cells, columns: Vec::new(), height: 0.0, node_count };
        layout.route_edges(edges);
        layout.order_columns();
        layout.assign_coordinates();
        layout
    }

    fn link_cells(&mut self, left: usize, right: usize) {
        self.cells[left].neighbors[RIGHT].push(right);
        self.cells[right].neighbors[LEFT].push(left);
    }

    fn route_edges(&mut self, edges: &[Edge]) {
        let is_long = |edge: &&Edge| self.cells[edge.to].column > self.cells[edge.from].column + 1;
        let (long, short): (Vec<&Edge>, Vec<&Edge>) = edges.iter().partition(is_long);
        short.iter().for_each(|edge| self.link_cells(edge.from, edge.to));
        let mut degree = vec![[0; 2]; self.node_count];
        for edge in &long {
            degree[edge.from][RIGHT] += 1;
            degree[edge.to][LEFT] += 1;
        }
        // The key is the node that owns the lane, and whether the lane is outgoing. The value is the edges' other ends.
        let mut lanes: BTreeMap<(usize, bool), Vec<usize>> = BTreeMap::new();
        for edge in long {
            let is_outgoing = edge.label.is_some() || degree[edge.from][RIGHT] >= degree[edge.to][LEFT];
            let (owner, end) = if is_outgoing { (edge.from, edge.to) } else { (edge.to, edge.from) };
            lanes.entry((owner, is_outgoing)).or_default().push(end);
        }
        let column: Vec<usize> = self.cells.iter().map(|cell| cell.column).collect();
        let count_between = |a: usize, b: usize| column[a].abs_diff(column[b]) - 1;
        let measure_lane =
            |owner, ends: &[usize]| ends.iter().map(|end| count_between(owner, *end)).max().unwrap_or(0);
        let mut lanes: Vec<_> = lanes.into_iter().collect();
        lanes.sort_by_cached_key(|((owner, _), ends)| measure_lane(*owner, ends));
        for ((owner, is_outgoing), ends) in lanes {
            let link = |layout: &mut Self, near, far| {
                if is_outgoing { layout.link_cells(near, far) } else { layout.link_cells(far, near) }
            };
            let (first, length) = (self.cells.len(), measure_lane(owner, &ends));
            if first + length > self.node_count + MAX_LANE_CELLS {
                ends.iter().for_each(|end| link(self, owner, *end));
                continue;
            }
            for step in 1..=length {
                let column = if is_outgoing { column[owner] + step } else { column[owner] - step };
                self.cells.push(Cell { column, ..Cell::default() });
                link(self, if step == 1 { owner } else { first + step - 2 }, first + step - 1);
            }
            ends.iter().for_each(|end| link(self, first + count_between(owner, *end) - 1, *end));
        }
    }

    /// The `(column, side)` steps of `SWEEP_COUNT` sweeps, each left to right using left neighbors and then back using
    /// right neighbors, and of a final pass from left to right.
    fn iter_sweep_steps(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let count = self.columns.len();
        let sweep =
            (0..count).map(|column| (column, LEFT)).chain((0..count).rev().map(|column| (column, RIGHT)));
        sweep.cycle().take(count * (2 * SWEEP_COUNT + 1))
    }

    /// The mean `y` of `cells`, or `None` if there are none.
    fn compute_mean_y<'a>(&self, cells: impl IntoIterator<Item = &'a usize>) -> Option<f64> {
        let add_cell = |(sum, count), cell: &usize| (sum + self.cells[*cell].y, count + 1.0);
        let (sum, count) = cells.into_iter().fold((0.0, 0.0), add_cell);
        (count > 0.0).then(|| sum / count)
    }

    /// Sorts each column by the mean `y` of its cells' neighbors (the barycenter heuristic), with `y` from 0 to 1.
    fn order_columns(&mut self) {
        self.columns = vec![Vec::new(); self.cells.iter().map(|cell| cell.column + 1).max().unwrap_or(0)];
        for (index, cell) in self.cells.iter().enumerate() {
            self.columns[cell.column].push(index);
        }
        (0..self.columns.len()).for_each(|column| self.space_evenly(column));
        for (column, side) in self.iter_sweep_steps() {
            // A cell with no neighbor on this side keeps its row.
            let with_mean_y =
                |&cell: &usize| Some((self.compute_mean_y(&self.cells[cell].neighbors[side])?, cell));
            let mut movable: Vec<(f64, usize)> =
                self.columns[column].iter().filter_map(with_mean_y).collect();
            movable.sort_by(|a, b| a.0.total_cmp(&b.0));
            let is_movable = |cell: &&mut usize| !self.cells[**cell].neighbors[side].is_empty();
            let rows = self.columns[column].iter_mut().filter(is_movable);
            rows.zip(movable).for_each(|(row, (_, cell))| *row = cell);
            self.space_evenly(column);
        }
    }

    fn space_evenly(&mut self, column: usize) {
        let cells = &self.columns[column];
        for (row, cell) in cells.iter().enumerate() {
            self.cells[*cell].y = (row as f64 + 0.5) / cells.len() as f64;
        }
    }

    fn get_cell_height(&self, cell: usize) -> f64 {
        if cell < self.node_count { NODE_HEIGHT } else { 0.0 }
    }

    fn assign_coordinates(&mut self) {
        self.cells.iter_mut().for_each(|cell| cell.y = 0.0);
        self.iter_sweep_steps().for_each(|(column, side)| self.align_column(column, side));
        let get_max_extent = |sign: f64| {
            let extent = |(index, cell): (usize, &Cell)| sign * cell.y + self.get_cell_height(index) / 2.0;
            self.cells.iter().enumerate().map(extent).reduce(f64::max).unwrap_or(0.0)
        };
        let (above, below) = (get_max_extent(-1.0), get_max_extent(1.0));
        self.cells.iter_mut().for_each(|cell| cell.y = (cell.y + above).round());
        self.height = (above + below).round();
    }

    /// Moves the cells of `column` as close as possible to their neighbors on `side`, without overlap. Cells that
    /// would collide are merged into a block at the weighted mean of their target positions.
    fn align_column(&mut self, column: usize, side: usize) {
        struct Block {
            cell_count: usize,
            weight: f64,
            /// The target position of the block's top, multiplied by `weight`.
            weighted_top: f64,
        }
        let get_top = |block: &Block| block.weighted_top / block.weight;
        let (mut blocks, mut offsets, mut bottom) = (Vec::<Block>::new(), Vec::new(), 0.0);
        for &index in &self.columns[column] {
            let (cell, offset) = (&self.cells[index], bottom + self.get_cell_height(index) / 2.0);
            bottom += self.get_cell_height(index) + ROW_GAP;
            offsets.push(offset);
            // A node aligns with adjacent nodes in preference to dummy cells, so that chains stay straight.
            let (is_node, neighbors) = (index < self.node_count, &cell.neighbors[side]);
            let nodes = neighbors.iter().filter(|other| is_node && **other < self.node_count);
            let mean_y = self.compute_mean_y(nodes).or_else(|| self.compute_mean_y(neighbors));
            // In a collision, a node moves least, then a dummy cell, then a cell with no neighbor on `side`.
            let (target_y, weight) = match mean_y {
                Some(mean_y) => (mean_y, if is_node { 1.0 } else { 0.02 }),
                None => (cell.y, 0.001),
            };
            let mut block = Block { cell_count: 1, weight, weighted_top: weight * (target_y - offset) };
            while let Some(above) = blocks.pop_if(|above| get_top(above) > get_top(&block)) {
                block.cell_count += above.cell_count;
                block.weight += above.weight;
                block.weighted_top += above.weighted_top;
            }
            blocks.push(block);
        }
        let tops = blocks.iter().flat_map(|block| std::iter::repeat_n(get_top(block), block.cell_count));
        for ((index, offset), top) in self.columns[column].iter().zip(offsets).zip(tops) {
            self.cells[*index].y = top + offset;
        }
    }
}

/// Each node's column: just right of its rightmost predecessor or, with none, just left of its leftmost successor.
fn assign_columns(node_count: usize, edges: &[Edge]) -> Vec<usize> {
    let (mut children, mut in_degree) = (vec![Vec::new(); node_count], vec![0; node_count]);
    for edge in edges {
        children[edge.from].push(edge.to);
        in_degree[edge.to] += 1;
    }
    let roots: Vec<usize> = (0..node_count).filter(|node| in_degree[*node] == 0).collect();
    let (mut column, mut ready) = (vec![0_usize; node_count], roots.clone());
    while let Some(node) = ready.pop() {
        for &child in &children[node] {
            column[child] = column[child].max(column[node] + 1);
            in_degree[child] -= 1;
            ready.extend((in_degree[child] == 0).then_some(child));
        }
    }
    for root in roots {
        column[root] = children[root].iter().map(|child| column[*child] - 1).min().unwrap_or(0);
    }
    column
}
