/* libjpeg reports errors by longjmp, which must not cross Rust frames, so every call into it is
 * made from here. ffi.rs mirrors these structs. */

#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#ifndef WITH_SIMD
#error "Forebay needs libjpeg-turbo with SIMD. Install nasm, unset TURBOJPEG_SOURCE and build again."
#endif
#if LIBJPEG_TURBO_VERSION_NUMBER != 3001000
#error "Compare the private structs below with jpegint.h before changing libjpeg-turbo's version."
#endif

/* The heads of two structs that libjpeg keeps private. */
struct jpeg_entropy_decoder {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW *);
  void (*for_lossless[2])(void);
  boolean insufficient_data;
};

struct jpeg_input_controller {
  void (*for_headers[2])(void);
  void (*start_input_pass)(j_decompress_ptr);
};

/* Encoders write about ten. Each scan walks the whole image, so thousands would be a hang. */
#define MAX_SCANS 500
/* Rows of MCUs below a pixel that can affect it: one by upsampling, two more by smoothing. */
#define CONTEXT_ROWS 3

typedef struct {
  uint8_t counts[16];
  uint8_t symbols[256];
} fb_table;

typedef struct {
  uint32_t width, height;
  bool cmyk;
  bool scalable;
  const uint8_t *exif;
  size_t exif_size;
  bool croppable;
  /* One Huffman-coded scan holds the image. The fields below describe it. */
  bool sequential;
  size_t data_offset;
  uint32_t restart_interval;
  uint32_t components;
  uint32_t blocks[MAX_COMPS_IN_SCAN];
  const fb_table *dc[MAX_COMPS_IN_SCAN], *ac[MAX_COMPS_IN_SCAN];
} fb_frame;

/* Fills the zeroed blocks of MCU number `index`. Returns false if the data is damaged. */
typedef bool (*fb_mcu_reader)(void *context, uint32_t index, JBLOCK *blocks);

typedef struct {
  size_t data_offset;
  uint32_t restart_interval, component, first, last, shift;
  bool refines;
} fb_band;

/* Read the AC scans of a progressive file. `begin` returns where one ends, or 0 if it does not. */
typedef struct {
  void *reader;
  size_t (*begin)(void *reader, const fb_band *band, const fb_table *table);
  bool (*read)(void *reader, JBLOCKROW block);
} fb_band_hooks;

typedef struct {
  struct jpeg_decompress_struct info;
  struct jpeg_error_mgr errors;
  struct jpeg_progress_mgr progress;
  jmp_buf on_error;
  char message[JMSG_LENGTH_MAX];
  const uint8_t *file;
  void (*start_input_pass)(j_decompress_ptr);
  fb_mcu_reader read_mcu;
  void *context;
  const fb_band_hooks *bands;
  int band_scan;
  uint32_t row_start, column, first_column, end_column, end_row;
} fb_jpeg;

static void fail_with(fb_jpeg *jpeg, const char *message) {
  snprintf(jpeg->message, sizeof jpeg->message, "%s", message);
  longjmp(jpeg->on_error, 1);
}

static void fail(j_common_ptr info) {
  fb_jpeg *jpeg = (fb_jpeg *)info;
  if (info->err->msg_code == JWRN_JPEG_EOF) fail_with(jpeg, "the file is cut short");
  info->err->format_message(info, jpeg->message);
  longjmp(jpeg->on_error, 1);
}

/* After these warnings libjpeg would go on with made-up pixels. The others are harmless. */
static void warn(j_common_ptr info, int level) {
  if (level >= 0) return;
  switch (info->err->msg_code) {
  case JWRN_JPEG_EOF:
  case JWRN_HIT_MARKER:
  case JWRN_HUFF_BAD_CODE:
  case JWRN_ARITH_BAD_CODE:
  case JWRN_MUST_RESYNC:
    fail(info);
  }
}

static boolean ignore_mcu(j_decompress_ptr info, JBLOCKROW *blocks) {
  (void)info, (void)blocks;
  return TRUE;
}

/* A JHUFF_TBL is one unused byte, the 16 counts, then the symbols. */
static const fb_table *table_of(const JHUFF_TBL *table) { return (const fb_table *)(table->bits + 1); }

/* An AC scan has one component, so its MCUs are single blocks. */
static boolean decode_band(j_decompress_ptr info, JBLOCKROW *blocks) {
  fb_jpeg *jpeg = (fb_jpeg *)info;
  if (!jpeg->bands->read(jpeg->bands->reader, blocks[0]))
    fail_with(jpeg, "its compressed data is damaged");
  return TRUE;
}

/* libjpeg has just validated the scan's header and table, and goes on at the marker after it. */
static void take_over_band(fb_jpeg *jpeg) {
  j_decompress_ptr info = &jpeg->info;
  const jpeg_component_info *component = info->cur_comp_info[0];
  fb_band band = {info->src->next_input_byte - jpeg->file, info->restart_interval,
                  component->component_index, info->Ss, info->Se, info->Al, info->Ah != 0};
  const fb_table *table = table_of(info->ac_huff_tbl_ptrs[component->ac_tbl_no]);
  size_t end = jpeg->bands->begin(jpeg->bands->reader, &band, table);
  if (!end) fail_with(jpeg, "the file is cut short");
  info->src->skip_input_data(info, end - band.data_offset);
  info->entropy->decode_mcu = decode_band;
  jpeg->band_scan = info->input_scan_number;
}

/* Runs before each row of MCUs. Below the window, the rest of a progressive scan is passed over:
 * libjpeg then searches for the next scan, and sets up its decoder again. */
static void watch_scans(j_common_ptr common) {
  fb_jpeg *jpeg = (fb_jpeg *)common;
  j_decompress_ptr info = &jpeg->info;
  if (info->input_scan_number > MAX_SCANS) fail_with(jpeg, "it has more than 500 scans");
  if (!jpeg->bands || !info->progressive_mode) return;
  if (info->Ss > 0 && !info->arith_code && jpeg->band_scan != info->input_scan_number)
    take_over_band(jpeg);
  uint32_t mcu_height = info->min_DCT_scaled_size * info->max_v_samp_factor;
  if (info->input_iMCU_row > jpeg->end_row / mcu_height + CONTEXT_ROWS)
    info->entropy->decode_mcu = ignore_mcu;
}

/* Stands in for libjpeg's Huffman decoder, which is called once for each MCU, in order. */
static boolean decode_mcu(j_decompress_ptr info, JBLOCKROW *blocks) {
  fb_jpeg *jpeg = (fb_jpeg *)info;
  /* libjpeg passes no blocks for rows that it skips, and allocates an MCU's blocks in one piece. */
  if (blocks && jpeg->column >= jpeg->first_column && jpeg->column < jpeg->end_column &&
      !jpeg->read_mcu(jpeg->context, jpeg->row_start + jpeg->column, blocks[0]))
    fail_with(jpeg, "its compressed data is damaged");
  if (++jpeg->column == info->MCUs_per_row) {
    jpeg->column = 0;
    jpeg->row_start += info->MCUs_per_row;
  }
  return TRUE;
}

static void start_no_decoder(j_decompress_ptr info) { info->entropy->insufficient_data = FALSE; }

/* Spares libjpeg building the tables of a decoder that never runs, which thumbnails would feel. */
static void take_over_scan(j_decompress_ptr info) {
  info->entropy->start_pass = start_no_decoder;
  info->entropy->decode_mcu = decode_mcu;
  ((fb_jpeg *)info)->start_input_pass(info);
}

/* Makes the checks that libjpeg would have made while building them. */
static const fb_table *checked_table(j_decompress_ptr info, int number, bool is_dc) {
  JHUFF_TBL **tables = is_dc ? info->dc_huff_tbl_ptrs : info->ac_huff_tbl_ptrs;
  if (number >= NUM_HUFF_TBLS || !tables[number]) ERREXIT1(info, JERR_NO_HUFF_TABLE, number);
  const fb_table *table = table_of(tables[number]);
  int symbols = 0, next_code = 0;
  for (int bits = 1; bits <= 16; bits++) {
    symbols += table->counts[bits - 1];
    next_code = 2 * next_code + table->counts[bits - 1];
    /* No code may be all ones. */
    if (next_code >= 1 << bits || symbols > 256) ERREXIT(info, JERR_BAD_HUFF_TABLE);
  }
  for (int i = 0; is_dc && i < symbols; i++)
    if (table->symbols[i] > 15) ERREXIT(info, JERR_BAD_HUFF_TABLE);
  return table;
}

/* An incomplete progressive image is smoothed across blocks, differently at a crop's edge. */
static bool is_smoothed(j_decompress_ptr info) {
  for (int component = 0; component < info->num_components; component++)
    for (int coefficient = 1; coefficient < DCTSIZE2; coefficient++)
      if (info->coef_bits[component][coefficient] != 0) return true;
  return false;
}

fb_jpeg *fb_new(void) { return calloc(1, sizeof(fb_jpeg)); }

void fb_free(fb_jpeg *jpeg) {
  jpeg_destroy_decompress(&jpeg->info);
  free(jpeg);
}

const char *fb_message(const fb_jpeg *jpeg) { return jpeg->message; }

/* Each file gets a new decompressor: a reused one would lend it the previous file's tables. */
bool fb_open(fb_jpeg *jpeg, const uint8_t *file, size_t size, bool keep_exif, fb_frame *frame) {
  j_decompress_ptr info = &jpeg->info;
  info->err = jpeg_std_error(&jpeg->errors);
  jpeg->errors.error_exit = fail;
  jpeg->errors.emit_message = warn;
  if (setjmp(jpeg->on_error)) return false;
  jpeg_create_decompress(info);
  jpeg->progress.progress_monitor = watch_scans;
  info->progress = &jpeg->progress;
  jpeg->file = file;
  jpeg_mem_src(info, file, size);
  if (keep_exif) jpeg_save_markers(info, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(info, TRUE);
  if (info->data_precision != 8) fail_with(jpeg, "only 8 bits a sample are supported");
  frame->width = info->image_width;
  frame->height = info->image_height;
  frame->cmyk = info->out_color_space == JCS_CMYK;
  if (!frame->cmyk) info->out_color_space = JCS_EXT_RGB;
  /* The lossless process has no DCT to scale, and keeps its predictor in Ss. */
  frame->scalable = info->Ss == 0;
  for (jpeg_saved_marker_ptr marker = info->marker_list; marker; marker = marker->next) {
    if (marker->data_length > 6 && memcmp(marker->data, "Exif\0", 6) == 0) {
      frame->exif = marker->data + 6;
      frame->exif_size = marker->data_length - 6;
      break;
    }
  }
  return true;
}

/* Rows from `end_row` on may come out wrong. */
bool fb_start(fb_jpeg *jpeg, uint32_t shrink, uint32_t end_row, const fb_band_hooks *bands,
              fb_frame *frame) {
  j_decompress_ptr info = &jpeg->info;
  jpeg->end_row = end_row;
  if (setjmp(jpeg->on_error)) return false;
  bool whole_blocks = info->Ss == 0 && info->Se == DCTSIZE2 - 1;
  bool one_scan = !jpeg_has_multiple_scans(info);
  frame->sequential = whole_blocks && one_scan && !info->arith_code;
  frame->data_offset = info->src->next_input_byte - jpeg->file;
  info->scale_denom = shrink;
  if (frame->sequential) {
    jpeg->start_input_pass = info->inputctl->start_input_pass;
    info->inputctl->start_input_pass = take_over_scan;
  }
  jpeg->bands = bands;
  jpeg_start_decompress(info);
  jpeg->bands = NULL;
  frame->width = info->output_width;
  frame->height = info->output_height;
  frame->croppable = frame->sequential || (info->progressive_mode && !is_smoothed(info));
  if (!frame->sequential) return true;

  /* By now libjpeg has supplied the standard tables if the file has none. */
  frame->restart_interval = info->restart_interval;
  frame->components = info->comps_in_scan;
  for (int i = 0; i < info->comps_in_scan; i++) {
    jpeg_component_info *component = info->cur_comp_info[i];
    frame->blocks[i] = component->MCU_blocks;
    frame->dc[i] = checked_table(info, component->dc_tbl_no, true);
    frame->ac[i] = checked_table(info, component->ac_tbl_no, false);
  }
  return true;
}

/* Moves `x` left to a block boundary, and widens `width` to match. */
bool fb_crop(fb_jpeg *jpeg, uint32_t *x, uint32_t *width) {
  j_decompress_ptr info = &jpeg->info;
  if (setjmp(jpeg->on_error)) return false;
  if (*width != info->output_width) jpeg_crop_scanline(info, x, width);
  uint32_t mcu_width = info->min_DCT_scaled_size;
  if (info->num_components > 1) mcu_width *= info->max_h_samp_factor;
  jpeg->first_column = *x / mcu_width;
  jpeg->end_column = (*x + *width + mcu_width - 1) / mcu_width;
  return true;
}

/* Writes rows `y..y + height` to `out`, tightly packed. Sequential files need `read_mcu`. */
bool fb_read(fb_jpeg *jpeg, uint32_t y, uint32_t height, uint8_t *out, fb_mcu_reader read_mcu,
             void *context) {
  j_decompress_ptr info = &jpeg->info;
  if (setjmp(jpeg->on_error)) return false;
  jpeg->read_mcu = read_mcu;
  jpeg->context = context;
  if (y) jpeg_skip_scanlines(info, y);
  size_t stride = (size_t)info->output_width * info->output_components;
  while (info->output_scanline < y + height) {
    JSAMPROW rows[32];
    uint32_t done = info->output_scanline - y, count = 0;
    for (; count < 32 && done + count < height; count++) rows[count] = out + (done + count) * stride;
    if (!jpeg_read_scanlines(info, rows, count)) fail_with(jpeg, "it has fewer rows than it claims");
  }
  return true;
}
