// A small tool that leans on the standard library's collections, iterators and parsing.
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    total: u64,
    name: String,
    first: u32,
    odd: bool,
}

fn parse(line: &str) -> Result<(String, u64), String> {
    let (name, size) = line.split_once('=').ok_or_else(|| format!("{line:?} has no size"))?;
    Ok((name.trim().to_uppercase(), size.trim().parse().map_err(|e| format!("{e}"))?))
}

fn main() {
    let text: String = (0..60).map(|i| format!("n{} = {}\n", i * 7 % 13, i * i)).chain(["bad\n".into()]).collect();
    let (mut rows, mut errors) = (BTreeMap::<String, Row>::new(), VecDeque::new());
    for (i, line) in text.lines().enumerate() {
        match parse(line) {
            Ok((name, size)) => rows.entry(name.clone()).or_insert(Row { total: 0, name, first: i as u32, odd: i % 2 == 1 }).total += size,
            Err(e) => errors.push_front(e),
        }
    }
    let mut best = rows.into_values().collect::<BinaryHeap<_>>().into_sorted_vec();
    best.sort_by_key(|row| (row.odd, row.first));
    println!("{:?} {:?}", best.chunks(3).map(|c| c.iter().map(|r| r.total).sum::<u64>()).collect::<Vec<_>>(), errors);
}
