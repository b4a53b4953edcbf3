#![no_main]

use forebay_dataset::exercise;

forebay_fuzz::target!(exercise::csv, exercise::csv_seeds);
