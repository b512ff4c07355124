//! Topological sorting, cycle detection and ancestry queries on a graph given as each node's parents. All are
//! iterative, so a deep graph cannot overflow the stack.

/// A cycle's nodes. Each depends on the next, and the last on the first.
pub type Cycle = Vec<usize>;

/// Returns the nodes with each after its parents, and otherwise in index order. If the graph is cyclic, returns some
/// cycles that share no node.
pub fn sort_topologically(parents: &[Vec<usize>]) -> Result<Vec<usize>, Vec<Cycle>> {
    #[derive(Clone, Copy)]
    enum Mark {
        New,
        /// The node is at this index of `path`.
        OnPath(usize),
        Done,
    }
    let mut marks = vec![Mark::New; parents.len()];
    let (mut order, mut cycles) = (Vec::with_capacity(parents.len()), Vec::new());
    for root in 0..parents.len() {
        let Mark::New = marks[root] else { continue };
        marks[root] = Mark::OnPath(0);
        let mut path = vec![(root, parents[root].iter())];
        // `path[..reported_depth]` contains a node of a cycle that was already found.
        let mut reported_depth = 0;
        while let Some((node, rest)) = path.last_mut() {
            match rest.next().map(|&parent| (parent, marks[parent])) {
                Some((parent, Mark::New)) => {
                    marks[parent] = Mark::OnPath(path.len());
                    path.push((parent, parents[parent].iter()));
                }
                Some((_, Mark::OnPath(depth))) if depth >= reported_depth => {
                    cycles.push(path[depth..].iter().map(|(node, _)| *node).collect());
                    reported_depth = path.len();
                }
                Some(_) => {}
                None => {
                    marks[*node] = Mark::Done;
                    order.push(*node);
                    path.pop();
                    reported_depth = reported_depth.min(path.len());
                }
            }
        }
    }
    if cycles.is_empty() { Ok(order) } else { Err(cycles) }
}

/// Formats `names` as `a → b → a`. The middle of a path of more than 12 names is elided.
pub fn format_chain<'n>(names: impl Iterator<Item = &'n str>) -> String {
    let mut names: Vec<&str> = names.collect();
    if names.len() > 12 {
        names.splice(6..names.len() - 5, ["…"]);
    }
    names.join(" → ")
}

/// For each `(node, other)` in `pairs`, whether `other` is an ancestor of `node`. The nodes must be in topological
/// order, and each list in `parents` sorted. Queries are batched: one pass over the nodes in between answers for 128
/// candidate ancestors.
pub fn are_ancestors(parents: &[Vec<usize>], pairs: &[(usize, usize)]) -> Vec<bool> {
    const BATCH_WIDTH: usize = u128::BITS as usize;
    let mut answers: Vec<bool> =
        pairs.iter().map(|(node, other)| parents[*node].binary_search(other).is_ok()).collect();
    let mut unresolved: Vec<usize> =
        (0..pairs.len()).filter(|&i| !answers[i] && pairs[i].1 < pairs[i].0).collect();
    unresolved.sort_unstable_by_key(|&i| pairs[i].1);
    for batch in unresolved.chunk_by(|&a, &b| pairs[a].1 / BATCH_WIDTH == pairs[b].1 / BATCH_WIDTH) {
        let first = pairs[batch[0]].1;
        let last = batch.iter().map(|&i| pairs[i].0).max().unwrap_or(first);
        // For each node from `first` on, a bit set of the nodes in `first..first + 128` that it is or descends from.
        let mut ancestor_bits: Vec<u128> = Vec::with_capacity(last + 1 - first);
        for (offset, node_parents) in parents[first..=last].iter().enumerate() {
            let inherited = node_parents.iter().rev().map_while(|parent| parent.checked_sub(first));
            let own_bit = if offset < BATCH_WIDTH { 1 << offset } else { 0 };
            ancestor_bits.push(inherited.fold(own_bit, |bits, parent| bits | ancestor_bits[parent]));
        }
        for &i in batch {
            answers[i] = ancestor_bits[pairs[i].0 - first] >> (pairs[i].1 - first) & 1 == 1;
        }
    }
    answers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ancestry_agrees_with_a_naive_search() {
        let mut rng = fastrand::Rng::with_seed(7);
        let mut parents: Vec<Vec<usize>> = vec![Vec::new()];
        for node in 1..400 {
            let node_parents: std::collections::BTreeSet<usize> =
                (0..rng.usize(0..3)).map(|_| rng.usize(0..node)).collect();
            parents.push(node_parents.into_iter().collect());
        }
        let mut expected: Vec<Vec<bool>> = Vec::new();
        for node_parents in &parents {
            let is_ancestor =
                |other| node_parents.iter().any(|&parent| parent == other || expected[parent][other]);
            expected.push((0..400).map(is_ancestor).collect());
        }
        let pairs: Vec<_> = (0..400).flat_map(|node| (0..400).map(move |other| (node, other))).collect();
        assert!(are_ancestors(&parents, &pairs) == expected.concat());
    }

    #[test]
    fn each_separate_cycle_is_found_once() {
        let parents = [vec![1], vec![2, 0], vec![0, 1], vec![3], vec![0]];
        assert_eq!(sort_topologically(&parents), Err(vec![vec![0, 1, 2], vec![3]]));
    }
}
