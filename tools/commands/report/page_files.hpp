// The text of page.html, page.css and page.js, which Meson puts into page_files.cpp.in.
#pragma once

namespace rwflow::report {

extern const char* const page_html;
extern const char* const page_css;
extern const char* const page_js;

}  // namespace rwflow::report
