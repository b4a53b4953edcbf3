#![no_main]

use forebay_dataset::exercise;

forebay_fuzz::target!(exercise::array, exercise::array_seeds);
