// Words does some ordinary work in two threads, with a panic that is caught.
use std::collections::{BTreeMap, HashMap};

fn count(n: usize) -> BTreeMap<String, usize> {
    let mut counts = HashMap::new();
    for word in "to be or not to be ".repeat(n).split_whitespace() {
        *counts.entry(word.to_uppercase()).or_insert(0) += 1;
    }
    counts.into_iter().collect()
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let other = std::thread::spawn(|| count(50));
    let caught = std::panic::catch_unwind(|| count(0)["TO"]).is_err();
    println!("{:?} {:?} {caught} {:.3}", count(20), other.join().unwrap(), 2f64.sqrt());
}
