#include "dataset/words.h"

#include "base/map.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

static const char IMAGE_WORDS[] = "images image imgs img jpegimages pngimages photos pictures pics frames data";
static const char LABEL_WORDS[] = "labels label annotations annotation annots anno ann xml xmls instances";
static const char FORMAT_WORDS[] = "txt json jsons yolo voc coco labelme";
static const char *const SIDE_WORDS[SIDE_NONE] = {"train training", "val valid validation", "test testing"};
enum { LONGEST_SIDE_WORD = 10 };

static bool is_letter(char c) {
    return isalpha((unsigned char)c) || (unsigned char)c >= 0x80;
}

static bool take_role(Words *words, const char *word, size_t length) {
    bool of_images = is_listed(IMAGE_WORDS, word, length), of_labels = is_listed(LABEL_WORDS, word, length);
    words->of_images |= of_images;
    words->of_labels |= of_labels;
    return of_images || of_labels || is_listed(FORMAT_WORDS, word, length);
}

// Returns the length of the side's word that this one starts with, as in "trainset"; or 0.
static size_t take_side(Words *words, const char *word, size_t length) {
    for (size_t own = MIN(length, LONGEST_SIDE_WORD); own > 0; own--)
        for (int side = 0; side < SIDE_NONE; side++)
            if (is_listed(SIDE_WORDS[side], word, own) &&
                (own == length || is_listed("set", word + own, length - own) ||
                 take_role(words, word + own, length - own))) {
                words->side = MIN(words->side, side);
                return own;
            }
    return 0;
}

Words words_of(const char *name, size_t length, uint64_t key) {
    Words words = {SIDE_NONE, .is_bare = true, .key = key};
    for (size_t start = 0, end; start < length; start = MAX(end, start + 1)) {
        bool letters = is_letter(name[start]);
        for (end = start; end < length && (letters ? is_letter(name[end]) : isdigit((unsigned char)name[end]));)
            end++;
        if (end == start || take_role(&words, name + start, end - start))
            continue;
        size_t side_length = letters ? take_side(&words, name + start, end - start) : 0;
        words.is_bare &= !letters || side_length > 0 || is_listed("set", name + start, end - start);
        for (size_t i = start; i < (side_length ? start + side_length : end); i++)
            words.key = hash_number(words.key, (uint64_t)tolower((unsigned char)name[i]));
        words.key = hash_number(words.key, 0);
    }
    return words;
}

int folder_keys(const char *folder, uint64_t keys[MOST_KEYS]) {
    int count = 1;
    keys[0] = 0;
    for (size_t length; *(folder += strspn(folder, "/")); folder += length) {
        length = strcspn(folder, "/");
        uint64_t key = words_of(folder, length, keys[count - 1]).key;
        if (key != keys[count - 1])
            keys[count++] = key;
    }
    return count;
}
