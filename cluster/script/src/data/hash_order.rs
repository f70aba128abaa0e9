//! Reproduces the iteration order of Java's `HashMap`.
//!
//! A script's result depends on this order whenever it builds a list or a string from a `HashMap`
//! or a `HashSet`, so Pawl must match it to store the same document as Elasticsearch.
//!
//! Java iterates over the buckets in index order. The order therefore depends only on the keys'
//! hash codes, the size of the table, and whether each key was added to the front or the back of
//! its bucket. [`HashOrder`] tracks the last two without building a table. Hash codes are computed
//! only when a script iterates.

const DEFAULT_BUCKETS: usize = 16;
/// When a bucket exceeds this length, Java doubles a table that has fewer than `MIN_TREE_BUCKETS`
/// buckets. In a larger table it converts the bucket to a tree, whose order is not reproduced here.
const MAX_BUCKET_LEN: usize = 8;
const MIN_TREE_BUCKETS: usize = 64;

/// The simulated state of one hash table. Keys are identified by their position in insertion order.
#[derive(Default)]
pub struct HashOrder {
    /// The number of buckets, or zero until the table is first used.
    buckets: usize,
    /// Whether each key was added to the front of its bucket. Keys beyond the end of this vector
    /// were added to the back.
    at_front: Vec<bool>,
    /// The cached key positions in Java's order, or empty if the order must be recomputed.
    iteration_order: Vec<usize>,
}

impl HashOrder {
    /// Creates a table with an initial capacity, as `new HashMap(capacity)` does.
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

    /// Records that `put` added a key, bringing the size to `len`.
    pub fn append(&mut self, len: usize) {
        self.iteration_order.clear();
        self.grow_for(len);
    }

    /// Records that `compute` or `merge` added a key, bringing the size to `len`. In Java, these
    /// methods add to the front of the bucket, and do not grow the table until their next call.
    pub fn prepend(&mut self, len: usize) {
        self.iteration_order.clear();
        self.grow_for(len - 1);
        self.at_front.resize(len - 1, false);
        self.at_front.push(true);
    }

    /// Removes the keys whose flag in `keep` is false.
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

    /// The number of cached positions, all of which `remove` has to visit.
    pub fn cached_len(&self) -> usize {
        self.iteration_order.len()
    }

    /// Returns the position of the key that Java visits at `index`, if the order is cached.
    pub fn position(&self, index: usize) -> Option<usize> {
        self.iteration_order.get(index).copied()
    }

    /// Computes and caches the iteration order, given the `hashCode` of each key.
    pub fn compute_order(&mut self, hashes: &[i32]) {
        let bucket = |position: usize, buckets: usize| {
            let hash = hashes[position].cast_unsigned();
            (hash ^ (hash >> 16)) as usize & (buckets - 1)
        };

        // Java would have doubled a small table when one of its buckets grew too long.
        while self.buckets < MIN_TREE_BUCKETS {
            let mut lens = [0; MIN_TREE_BUCKETS];
            (0..hashes.len()).for_each(|position| lens[bucket(position, self.buckets)] += 1);
            if lens.iter().all(|len| *len <= MAX_BUCKET_LEN) {
                break;
            }
            self.buckets *= 2;
        }

        // Within a bucket, keys that were added to the front come first, newest first. The others
        // follow, oldest first.
        self.iteration_order = (0..hashes.len()).collect();
        self.iteration_order.sort_unstable_by_key(|&position| {
            let is_at_front = self.at_front.get(position) == Some(&true);
            let age = position.cast_signed();
            (bucket(position, self.buckets), if is_at_front { -age - 1 } else { age })
        });
    }
}
