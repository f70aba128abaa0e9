//! The order in which Java's `HashMap` lists its keys. A script's result depends on it whenever it
//! makes a list or a string from a `HashMap` or a `HashSet`.
//!
//! Java lists its buckets in turn, so the order follows from the hashes, the size of the table, and
//! the end of its bucket that each key was added to. Nothing is hashed until a script iterates.

const DEFAULT_BUCKETS: usize = 16;
/// A longer bucket doubles a table that is smaller than `MIN_TREE_BUCKETS`. In a larger table Java
/// makes it a tree, and the order within such a bucket is not reproduced.
const MAX_BUCKET_LEN: usize = 8;
const MIN_TREE_BUCKETS: usize = 64;

/// The state of one hash table. Keys are named by their positions in the order of insertion.
#[derive(Default)]
pub struct HashOrder {
    /// Zero until the table is first used.
    buckets: usize,
    /// Whether each key went to the front of its bucket. It ends with the last that did.
    at_front: Vec<bool>,
    /// The keys in Java's order, or empty if that has to be worked out again.
    iteration_order: Vec<usize>,
}

impl HashOrder {
    /// The table of a constructor that is given a capacity.
    pub fn with_buckets(buckets: usize) -> HashOrder {
        HashOrder { buckets: buckets.next_power_of_two(), ..HashOrder::default() }
    }

    /// Sizes the table for `len` keys that are about to be copied into it.
    pub fn reserve(&mut self, len: usize) {
        if self.buckets == 0 && len > 0 {
            self.buckets = (len * 4).div_ceil(3).next_power_of_two();
        } else if len > 0 {
            self.grow_for(len);
        }
    }

    /// Doubles the table until `len` keys fill at most three quarters of it.
    pub fn grow_for(&mut self, len: usize) {
        if self.buckets == 0 {
            self.buckets = DEFAULT_BUCKETS;
        }
        while len * 4 > self.buckets * 3 {
            self.buckets *= 2;
            self.iteration_order.clear();
        }
    }

    /// Records a key that `put` added, which makes `len`.
    pub fn append(&mut self, len: usize) {
        self.iteration_order.clear();
        self.grow_for(len);
    }

    /// Records a key that `compute` or `merge` added. Those grow the table only on their next call.
    pub fn prepend(&mut self, len: usize) {
        self.iteration_order.clear();
        self.grow_for(len - 1);
        self.at_front.resize(len - 1, false);
        self.at_front.push(true);
    }

    /// Forgets the keys for which `keep` has false.
    pub fn retain(&mut self, keep: &[bool]) {
        let mut keep_flags = keep.iter();
        self.at_front.retain(|_| keep_flags.next() == Some(&true));
        self.iteration_order.clear();
    }

    pub fn remove(&mut self, position: usize) {
        if position < self.at_front.len() {
            self.at_front.remove(position);
        }
        self.iteration_order.retain(|it| *it != position);
        self.iteration_order.iter_mut().filter(|it| **it > position).for_each(|it| *it -= 1);
    }

    /// How many entries `remove` has to visit.
    pub fn cached_len(&self) -> usize {
        self.iteration_order.len()
    }

    /// The key that Java lists at `index`, if the order is worked out.
    pub fn position(&self, index: usize) -> Option<usize> {
        self.iteration_order.get(index).copied()
    }

    /// Works out the order from the `hashCode` of each key.
    pub fn compute_order(&mut self, hashes: &[i32]) {
        let bucket = |position: usize, buckets: usize| {
            let hash = hashes[position].cast_unsigned();
            (hash ^ (hash >> 16)) as usize & (buckets - 1)
        };
        while self.buckets < MIN_TREE_BUCKETS {
            let mut lens = [0; MIN_TREE_BUCKETS];
            (0..hashes.len()).for_each(|position| lens[bucket(position, self.buckets)] += 1);
            if lens.iter().all(|len| *len <= MAX_BUCKET_LEN) {
                break;
            }
            self.buckets *= 2;
        }
        self.iteration_order = (0..hashes.len()).collect();
        self.iteration_order.sort_unstable_by_key(|&position| {
            let is_at_front = self.at_front.get(position) == Some(&true);
            let age = position.cast_signed();
            (bucket(position, self.buckets), if is_at_front { -age - 1 } else { age })
        });
    }
}
