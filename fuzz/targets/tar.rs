#![no_main]

use forebay_dataset::exercise;

forebay_fuzz::target!(exercise::tar, exercise::tar_seeds);
