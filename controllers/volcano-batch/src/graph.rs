//! Dependencies between the tasks of a Job, or the steps of a JobFlow.

use std::collections::HashMap;

use shared_informers::Text;

/// Checks for duplicate names, unknown dependencies and cycles. Each node is a name and the names
/// that it depends on. `noun` is what the error message calls a node.
pub(crate) fn check<'a>(
    noun: &str,
    nodes: impl IntoIterator<Item = (&'a Text, &'a [Text])>,
) -> Result<(), String> {
    let nodes = Vec::from_iter(nodes);
    let (mut waits_for, mut dependents) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (name, needs) in &nodes {
        if waits_for.insert(*name, needs.len()).is_some() {
            return Err(format!("two {noun}s are named {name:?}"));
        }
        needs.iter().for_each(|need| dependents.entry(need).or_default().push(*name));
    }
    for (name, needs) in &nodes {
        if let Some(unknown) = needs.iter().find(|need| !waits_for.contains_key(need)) {
            return Err(format!("the {noun} {name:?} depends on {unknown:?}, which is no {noun}"));
        }
    }
    let mut free = Vec::from_iter(nodes.iter().filter(|it| it.1.is_empty()).map(|it| it.0));
    while let Some(name) = free.pop() {
        for dependent in dependents.remove(name).unwrap_or_default() {
            let left = waits_for.entry(dependent).or_insert(1);
            *left -= 1;
            free.extend((*left == 0).then_some(dependent));
        }
    }
    match nodes.iter().find(|(name, _)| waits_for[name] > 0) {
        Some((name, _)) => Err(format!("the {noun} {name:?} waits for a cycle of dependencies")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(nodes: &[(&str, &[&str])]) -> Result<(), String> {
        let texts = |names: &[&str]| Vec::from_iter(names.iter().map(|name| Text::from(*name)));
        let nodes =
            Vec::from_iter(nodes.iter().map(|(name, needs)| ((*name).into(), texts(needs))));
        check("task", nodes.iter().map(|(name, needs)| (name, &needs[..])))
    }

    #[test]
    fn each_mistake_has_its_message() {
        assert_eq!(checked(&[("c", &["a", "b", "a"]), ("b", &["a"]), ("a", &[])]), Ok(()));
        let error = |nodes| checked(nodes).unwrap_err();
        assert_eq!(error(&[("a", &[]), ("a", &[])]), r#"two tasks are named "a""#);
        assert_eq!(error(&[("a", &["x"])]), r#"the task "a" depends on "x", which is no task"#);
        assert_eq!(
            error(&[("a", &[]), ("b", &["a", "c"]), ("c", &["b"])]),
            r#"the task "b" waits for a cycle of dependencies"#
        );
    }
}
