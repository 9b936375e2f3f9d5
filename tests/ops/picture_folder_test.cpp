// Folders of pictures as people have them: classes, clutter, and where the boxes are.
#include "tests/ops/files.hpp"
#include "tests/ops/pictures.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::ops {
namespace {

using Names = std::vector<std::string>;

class PictureFolder : public test::ScratchFolder {
public:
    /// A name that ends in a slash is an empty folder, and one that ends in "txt" holds a box. The others are pictures.
    explicit PictureFolder(const Names& names) {
        const std::string picture = test::text_of(encode_jpeg(test::waves(8, 8)));
        for (const std::string& name : names) {
            if (name.ends_with('/')) {
                std::filesystem::create_directories(path() + '/' + name);
            } else {
                save(name, name.ends_with("txt") || name.ends_with("TXT") ? "7 0.5 0.5 0.5 0.5\n" : picture);
            }
        }
    }

    [[nodiscard]] Dataset open(const std::string& below = "", std::size_t max_boxes = 1) const {
        return jpeg_folder(path() + '/' + below, {.size = {4, 4}}, max_boxes);
    }

    [[nodiscard]] std::string refusal(const std::string& below = "") const {
        return test::message_of<std::invalid_argument>([&] { return open(below); });
    }
};

/// The class of a sample, and the label of its first box.
std::pair<int, int> labels_of_sample(const Dataset& dataset, std::size_t index) {
    std::array<float, 3 * 4 * 4> pixels{};
    std::int32_t label = 0;
    std::array<float, 5> box{};
    const std::array places{reinterpret_cast<std::byte*>(pixels.data()), reinterpret_cast<std::byte*>(&label),
                            reinterpret_cast<std::byte*>(box.data())};
    dataset.read(Sample{{.index = index}, dataset.fields, places});
    return {label, static_cast<int>(box[4])};
}

TEST_CASE("boxes are found in the usual layouts, in any case", "[folders]") {
    const auto [picture, boxes, given] = GENERATE(table<std::string, std::string, std::string>({
        {"a.JPG", "a.TXT", ""},
        {"IMG_1.jpg", "img_1.txt", ""},
        {"a.jpg", "a.jpg.txt", ""},
        {"a.jpg", "labels/a.txt", ""},
        {"images/a.jpg", "Labels/a.txt", ""},
        {"Images/Train/a.jpg", "LABELS/train/a.txt", "Images/Train/"},
        {"train/images/a.jpg", "train/labels/a.txt", "train/images/../images"},
        {"VOC2007/JPEGImages/a.jpg", "VOC2007/labels/a.txt", ""},
        {"JPEGImages/a.jpg", "Annotations/a.txt", "JPEGImages"},
        {"train_imgs/a.jpg", "train_labels/a.txt", "train_imgs"},
        {"images/set/images/a.jpg", "labels/set/images/a.txt", "images"},
    }));
    CAPTURE(picture, boxes);
    const PictureFolder folder{{picture, boxes}};
    const Dataset dataset = folder.open(given);
    CHECK(dataset.warnings.empty());
    CHECK(labels_of_sample(dataset, 0).second == 7);
}

TEST_CASE("names that differ only in case keep their own boxes", "[folders]") {
    const PictureFolder folder{{"A.jpg", "a.jpg", "a.txt"}};
    CHECK(labels_of_sample(folder.open(), 0).second == -1);
    CHECK(labels_of_sample(folder.open(), 1).second == 7);
}

TEST_CASE("two files of boxes for one picture must agree", "[folders]") {
    const PictureFolder folder{{"images/a.jpg", "images/a.txt", "labels/a.txt"}};
    CHECK(folder.refusal().empty());
    folder.save("labels/a.txt", "");
    CHECK(contains(folder.refusal(), "labels/a.txt\" could hold its boxes, and they differ"));
}

TEST_CASE("boxes that match no picture are refused while a picture has none", "[folders]") {
    CHECK(contains(PictureFolder{{"a.jpg", "yolo/a.txt"}}.refusal(), "yolo/a.txt\" match no picture"));
    CHECK(contains(PictureFolder{{"shots/a.jpg", "labels/a.txt"}}.refusal("shots"), "labels/a.txt\" match no"));
    CHECK(contains(PictureFolder{{"images/val/a.jpg", "labels/a.txt"}}.refusal("images/val"), "a.jpg\" has none"));

    const PictureFolder folder{{"images/a.jpg", "images/b.jpg", "labels/a.txt"}};
    folder.save("labels/classes.txt", "cat\ndog\n");
    folder.save("labels/gone.txt", "");
    CHECK(folder.open("images").warnings.empty());
    folder.save("labels/notes.txt", "Version 1.2 of 2024-05-06\n1 2 3 4\n");
    CHECK(folder.open("images").warnings.empty());
    for (const char* boxes : {"\r\n10,20,30,40", "Car 0.00 0 -1.58 587.01 173.33", "\uFEFF0 .5 .5 .1 .1"}) {
        folder.save("labels/b (1).txt", boxes);
        CHECK(contains(folder.refusal("images"), "b (1).txt\" match no picture"));
    }
    CHECK(folder.open("images", 0).size == 2);
    folder.save("labels/b.txt", "");
    CHECK(contains(folder.open("images").warnings.at(0), "b (1).txt"));
}

TEST_CASE("boxes in another format are refused, unless YOLO's are there too", "[folders]") {
    const auto [name, content, format] = GENERATE(table<std::string, std::string, std::string>({
        {"Annotations/a.xml", "<annotation><object><bndbox>", "Pascal VOC"},
        {"annotations/instances.json", R"({"images": [{"file_name": "a.jpg"}]})", "COCO"},
        {"JPEGImages/a.JSON", R"({"shapes": []})", "LabelMe"},
        {"JPEGImages/_annotations.csv", "filename,class,xmin,ymin,xmax,ymax\n", "named fields"},
    }));
    CAPTURE(name);
    const PictureFolder folder{{"JPEGImages/a.jpg"}};
    folder.save("JPEGImages/a.jpg.json", R"({"title": "a", "categories": ["holiday"]})");
    CHECK(folder.refusal().empty());
    folder.save(name, content);
    const std::string expected = name + "\": it holds boxes as " + format;
    CHECK(contains(folder.refusal(), expected));
    CHECK(contains(folder.refusal("JPEGImages"), expected));
    folder.save("labels/a.txt", "7 .5 .5 .1 .1");
    CHECK(labels_of_sample(folder.open(), 0).second == 7);
}

TEST_CASE("one picture whose boxes were not converted is refused", "[folders]") {
    const PictureFolder folder{{"a.jpg", "a.txt", "b.jpg"}};
    folder.save("b.xml", "<annotation></annotation>");
    CHECK(folder.refusal().empty());
    folder.save("b.xml", "<annotation><object><bndbox>");
    CHECK(contains(folder.refusal(), "b.xml\": it holds boxes"));
}

TEST_CASE("clutter and folders without pictures give no classes and no samples", "[folders]") {
    const PictureFolder folder{{"cat/a.jpg", "dog/a.jpg", "cat/._a.jpg", "cat/a.jpg.bak", "cat/@eaDir/a.jpg/THUMB.jpg",
                                "@eaDir/a.jpg", "__pycache__/", "__MACOSX/cat/a.jpg", ".ipynb_checkpoints/a.jpg",
                                "$Recycle.Bin/a.jpg", "System Volume Information/", "lost+found/a.jpg",
                                "#recycle/a.jpg", "New folder/"}};
    const Dataset dataset = folder.open();
    CHECK(dataset.classes == Names{"cat", "dog"});
    REQUIRE(dataset.size == 2);
    CHECK(labels_of_sample(dataset, 1).first == 1);
    REQUIRE(dataset.warnings.size() == 2);
    CHECK(contains(dataset.warnings[1], "has a file of boxes"));
    CHECK(contains(dataset.warnings[0], ": 1, such as \"" + folder.path() + "/New folder"));
}

TEST_CASE("a class that is empty in one split keeps its number", "[folders]") {
    const PictureFolder folder{
        {"train/ant/a.jpg", "train/bee/a.jpg", "train/Old/", "val/ant/", "val/bee/a.jpg", "val/Old/"}};
    CHECK(folder.open("train").classes == Names{"ant", "bee"});
    CHECK(folder.open("val").classes == Names{"ant", "bee"});
    CHECK(labels_of_sample(folder.open("val"), 0).first == 1);
}

TEST_CASE("masks beside a folder of images are no samples", "[folders]") {
    const Dataset dataset = PictureFolder{{"JPEGImages/a.jpg", "SegmentationClass/a.png", "masks/x/a.png"}}.open();
    CHECK(dataset.size == 1);
    CHECK(dataset.classes == Names{"JPEGImages"});
    CHECK(contains(dataset.warnings.at(0), "masks"));
    CHECK(PictureFolder{{"hats/a.jpg", "masks/a.jpg"}}.open().classes == Names{"hats", "masks"});
}

TEST_CASE("no picture is skipped for its name or its format", "[folders]") {
    const PictureFolder folder{{"a.PNG", "b", "c.jpg?w=800"}};
    folder.save("d.webp", "RIFF1234WEBPVP8 ");
    folder.save("e.bmp", "BM");
    folder.save("f.jpg", "version https://git-lfs.github.com/spec/v1\n");
    folder.save("more.zip", "PK\3\4");
    folder.save("LICENSE", "MIT");
    const Dataset dataset = folder.open();
    REQUIRE(dataset.size == 6);
    const Names expected{"",
                         "",
                         "",
                         "d.webp\": it is in the format WebP",
                         "e.bmp\": it is not a JPEG or PNG",
                         "f.jpg\": it is a Git LFS pointer"};
    for (std::size_t index = 0; index < dataset.size; ++index) {
        const std::string message = test::message_of<ImageError>([&] { return labels_of_sample(dataset, index); });
        CHECK((expected[index].empty() ? message.empty() : contains(message, expected[index])));
    }
    CHECK(contains(dataset.warnings.at(0), "more.zip"));
}

TEST_CASE("a folder without pictures, or with a class that cannot be reached, is refused at once", "[folders]") {
    const PictureFolder folder{{"empty/", "set/cat/a.jpg"}};
    CHECK(contains(folder.refusal("empty"), "there is no picture in it or below"));
    CHECK(contains(folder.refusal("none"), "No such file"));
    folder.save("empty/all.zip", "PK\3\4");
    CHECK(contains(folder.refusal("empty"), "all.zip\" first"));
    CHECK(contains(folder.refusal("empty/all.zip"), "unpack an archive first"));
    std::filesystem::create_directory_symlink(folder.path() + "/gone", folder.path() + "/set/ant");
    CHECK(contains(folder.refusal("set"), "ant\": it is a link that leads nowhere"));
    std::filesystem::create_directory_symlink(folder.path() + "/gone", folder.path() + "/set/labels");
    CHECK(contains(folder.refusal("set/cat"), "labels\": it is a link that leads nowhere"));
}

}  // namespace
}  // namespace rwflow::ops
