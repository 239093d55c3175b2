//! Holds waiting keys in one FIFO queue for each namespace.

use std::collections::{HashMap, VecDeque};

use shared_informers::Text;

/// A key's namespace, or `None` if the key has none.
pub(super) type Namespace = Option<Text>;

/// The number of workers that each namespace currently occupies.
pub(super) type Shares = HashMap<Namespace, usize>;

/// The waiting keys of one priority. Namespaces are served round-robin.
pub(super) struct Lane<T> {
    turns: VecDeque<Namespace>,
    lines: HashMap<Namespace, VecDeque<T>>,
}

impl<T> Lane<T> {
    pub(super) fn new() -> Self {
        Self { turns: VecDeque::new(), lines: HashMap::new() }
    }

    pub(super) fn push(&mut self, namespace: Namespace, item: T) {
        let line = self.lines.entry(namespace).or_insert_with_key(|namespace| {
            self.turns.push_back(namespace.clone());
            VecDeque::new()
        });
        line.push_back(item);
    }

    /// Takes the next item of the namespace with the fewest workers, among those that `may_start`.
    pub(super) fn pop(
        &mut self,
        shares: &Shares,
        may_start: impl Fn(&Namespace) -> bool,
    ) -> Option<(Namespace, T)> {
        // At most `shares.len()` namespaces have a worker, so it is enough to look at one more.
        let candidates = self.turns.iter().take(shares.len() + 1).enumerate();
        let (position, _) = candidates
            .filter(|(_, namespace)| may_start(namespace))
            .min_by_key(|(_, namespace)| shares.get(*namespace))?;
        let namespace = self.turns.remove(position)?;
        let line = self.lines.get_mut(&namespace)?;
        let item = line.pop_front()?;
        if line.is_empty() {
            self.lines.remove(&namespace);
        } else {
            self.turns.push_back(namespace.clone());
        }
        Some((namespace, item))
    }
}
