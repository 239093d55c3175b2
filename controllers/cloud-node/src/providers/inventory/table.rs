//! An inventory in memory. All its text is in one string, because the smallest entries of a file
//! would otherwise take forty times their size.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, bail};
use hashbrown::HashTable;
use serde::Deserialize;
use shared_informers::records::Address;

use crate::{
    names,
    provider::{Instance, Lookup, Query},
};

/// Terminates each field. Only an ID or an address could contain this character, and no real one
/// does.
const SEPARATOR: char = '\0';
const NAME: usize = 0;
const ID: usize = 1;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum InstanceState {
    Running,
    Stopped,
    Terminated,
}

#[derive(Debug, Default)]
pub(super) struct Inventory {
    rows: Rows,
    /// The numbers of the rows, by [`NAME`] and by [`ID`].
    indexes: [HashTable<u32>; 2],
    hasher: RandomState,
}

/// A row has the name, ID, type, zone and region, and then the addresses and the labels as pairs.
#[derive(Debug, Default, PartialEq)]
struct Rows {
    text: String,
    rows: Vec<Row>,
}

#[derive(Debug, PartialEq)]
struct Row {
    start: u32,
    addresses: u32,
    labels: u32,
    state: InstanceState,
}

impl Rows {
    fn fields(&self, row: u32) -> impl Iterator<Item = &str> {
        self.text[self.rows[row as usize].start as usize..].split(SEPARATOR)
    }

    fn field(&self, row: u32, field: usize) -> &str {
        self.fields(row).nth(field).unwrap_or_default()
    }
}

impl PartialEq for Inventory {
    fn eq(&self, other: &Self) -> bool {
        self.rows == other.rows
    }
}

impl Inventory {
    pub(super) fn add(
        &mut self,
        name: &str,
        instance: &Instance,
        state: InstanceState,
    ) -> Result<()> {
        let Instance { provider_id, instance_type, zone, region, addresses, labels, .. } = instance;
        if let Some(earlier) = self.find(NAME, name).or(self.find(ID, provider_id)) {
            bail!("instance {} has the same name or providerID", earlier + 1);
        }
        let optional =
            [instance_type, zone, region].map(|text| text.as_deref().unwrap_or_default());
        let fields = ([name, provider_id].into_iter().chain(optional))
            .chain(addresses.iter().flat_map(|one| [one.kind.as_str(), one.address.as_str()]))
            .chain(labels.iter().flat_map(|(key, value)| [key.as_str(), value.as_str()]));
        let Self { rows, indexes, hasher } = self;
        let (number, start) = (rows.rows.len().try_into()?, rows.text.len().try_into()?);
        for field in fields {
            if field.contains(SEPARATOR) {
                bail!("it holds a NUL character");
            }
            rows.text.push_str(field);
            rows.text.push(SEPARATOR);
        }
        let (addresses, labels) = (addresses.len().try_into()?, labels.len().try_into()?);
        rows.rows.push(Row { start, addresses, labels, state });
        for (field, index) in indexes.iter_mut().enumerate() {
            let hash = |row: &u32| hasher.hash_one(rows.field(*row, field));
            index.insert_unique(hash(&number), number, hash);
        }
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.rows.rows.len()
    }

    pub(super) fn answer(&self, query: &Query) -> Lookup {
        let listed = match &query.provider_id {
            Some(id) => self.find(ID, id).ok_or("its providerID is not in the inventory"),
            None => self.find(NAME, &query.name).ok_or("its name is not in the inventory"),
        };
        listed.map_or_else(Lookup::Unknown, |row| self.lookup(row))
    }

    /// Answers queries for new Nodes, which may also match an entry with a similar name.
    pub(super) fn answer_new(&self, queries: &[Query]) -> Vec<Lookup> {
        let is_unlisted =
            |query: &&Query| query.provider_id.is_none() && self.find(NAME, &query.name).is_none();
        let unlisted = queries.iter().filter(is_unlisted).map(|query| query.name.as_str());
        let rows =
            (0..).take(self.len()).filter(|row| self.state(*row) != InstanceState::Terminated);
        let entries = rows.map(|row| (self.rows.field(row, NAME), row));
        let similar = names::find_similar(unlisted, entries, names::are_similar);
        let answer = |query: &Query| {
            let similar = similar.get(query.name.as_str()).filter(|_| query.provider_id.is_none());
            let found = similar.and_then(|rows| names::only(rows, |row| self.lookup(*row)));
            found.unwrap_or_else(|| self.answer(query))
        };
        queries.iter().map(answer).collect()
    }

    fn lookup(&self, row: u32) -> Lookup {
        match self.state(row) {
            InstanceState::Running => Lookup::Running(self.instance(row)),
            InstanceState::Stopped => Lookup::Stopped(self.instance(row)),
            InstanceState::Terminated => Lookup::Terminated,
        }
    }

    pub(super) fn id_for_name(&self, name: &str) -> Option<&str> {
        let row = self.find(NAME, name).filter(|row| self.state(*row) != InstanceState::Terminated);
        Some(self.rows.field(row?, ID))
    }

    fn find(&self, field: usize, value: &str) -> Option<u32> {
        let is_it = |row: &u32| self.rows.field(*row, field) == value;
        self.indexes[field].find(self.hasher.hash_one(value), is_it).copied()
    }

    fn state(&self, row: u32) -> InstanceState {
        self.rows.rows[row as usize].state
    }

    fn instance(&self, row: u32) -> Instance {
        let Row { addresses, labels, .. } = self.rows.rows[row as usize];
        let mut fields = self.rows.fields(row).skip(ID);
        let mut next = || fields.next().unwrap_or_default();
        let given = |text: &str| (!text.is_empty()).then(|| text.into());
        Instance {
            provider_id: next().into(),
            instance_type: given(next()),
            zone: given(next()),
            region: given(next()),
            addresses: (0..addresses).map(|_| Address::new(next(), next())).collect(),
            labels: (0..labels).map(|_| (next().into(), next().into())).collect(),
            ..Instance::default()
        }
    }
}
