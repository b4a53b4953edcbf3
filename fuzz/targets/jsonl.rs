#![no_main]

use forebay_dataset::exercise;

forebay_fuzz::target!(exercise::jsonl, exercise::jsonl_seeds);
