// SPDX-License-Identifier: 0BSD
// (GCC loads only plugins that declare a GPL-compatible licence.)
//
// g++ puts off instantiating the templates that a header uses until the end of each unit, after the point where it
// saves a precompiled header. For torch that is seconds of work in every build. This plugin, loaded only while a
// header is being precompiled, does that work when the header's last declaration is reached, so it is saved too.
//
// GCC's plugin headers are a separate package, so the four functions are declared here. If one is missing, the plugin
// does not load and the header is precompiled without it.

union tree_node;
tree_node* get_identifier(const char* name);
tree_node* identifier_global_value(tree_node* identifier);
void instantiate_pending_templates(int retries);
extern "C" int get_named_event_id(const char* name, int insert);
extern "C" void register_callback(const char* plugin, int event, void (*callback)(void*, void*), void* data);

static void after_declaration(void*, void*) {
  static bool done = false;
  if (!done && identifier_global_value(get_identifier("workbench_end_of_header"))) {
    done = true;
    instantiate_pending_templates(0);
  }
}

extern "C" {

int plugin_is_GPL_compatible;

int plugin_init(const char* const* name, void*) {
  register_callback(*name, get_named_event_id("PLUGIN_FINISH_DECL", 0), after_declaration, nullptr);
  return 0;
}
}
