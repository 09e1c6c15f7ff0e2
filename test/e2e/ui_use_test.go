package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drayage.dev/drayage/internal/base/reason"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/test/internal/harness"
)

const (
	longName    = "a-release-with-a-name-so-long-that-only-its-last-few-letters-tell-it-from-the-next-"
	diskMessage = "the pull would take the disk to 86%, above its ceiling of 80%"
)

// fakeStores has store-1 to store-506 at 25 sites, of which the last 20 are offline, and 230 deliveries.
func fakeStores() *fakeFleet {
	f := &fakeFleet{}
	for i := range 506 {
		connected := metav1.ConditionTrue
		if i >= 486 {
			connected = metav1.ConditionFalse
		}
		f.use(f.join(fmt.Sprint("store-", i+1), fmt.Sprint("site-", min(i/20, 24)+1), connected), 1<<30, api.PeriodUsage{LinkBytes: int64(i) << 17, PeerBytes: 1 << 26, DeltaSavedBytes: 1 << 27})
	}
	f.nodes[0].Labels["ring"] = "first"
	pulling := func(int) api.ImageReport { return api.ImageReport{Phase: api.PhaseRunning} }
	trial := imagesOf("till:3")
	trial.Series, trial.Canary = "till", &metav1.LabelSelector{MatchLabels: map[string]string{"ring": "first"}}
	f.deliver("trial", trial, f.nodes[:40], pulling)
	f.deliver("busy", imagesOf("menu:1", "menu:2", "menu:3", "menu:4", "menu:5"), f.nodes[100:102], pulling)
	f.deliver("broken", imagesOf("scanner:1"), f.nodes[:30], func(i int) api.ImageReport {
		if i >= 12 {
			return succeed(i)
		}
		return api.ImageReport{Phase: api.PhaseFailed, Reason: reason.InsufficientDisk, Message: diskMessage}
	})
	f.deliver(longName+"north", imagesOf("till:1"), f.nodes[:1], succeed)
	f.deliver(longName+"south", imagesOf("till:1"), f.nodes[:1], succeed)
	for len(f.deliveries) < 230 {
		f.deliver(fmt.Sprint("old-", 230-len(f.deliveries)), imagesOf("till:1"), f.nodes[200:201], succeed)
	}
	return f
}

// Each part starts from the plain address. They share a browser, since one is slow to start.
func TestUICanBeUsed(t *testing.T) {
	inEachBrowser(t, func(t *testing.T, b *browser) {
		f := fakeStores()
		dray, url := f.serve(t)
		for _, part := range []func(*browser){
			addressHoldsTheView, reasonListsItsNodes, namesCanBeToldApartAndFound, func(b *browser) { keyboardReachesAll(b, f) },
			sitesOpenAndFilter, passesAxe, fitsAPhone, seventhWindowLoads, func(b *browser) { silenceIsNotLive(b, dray, url) },
		} {
			b.resize(1440, 900)
			// No other page comes between: Firefox would end the site's process, and a load that follows at once may never finish.
			b.open(url)
			b.awaitText("body", "Live", "506 nodes at 25 sites")
			part(b)
		}
	})
}

func addressHoldsTheView(b *browser) {
	b.click("#deliveries [data-key$=broken] button")
	b.awaitText("#shown", "30 of 506")
	b.click("#legend [data-key=failed]")
	b.typeIn("#filter", "store-1*")
	b.awaitText("#shown", "4 of 506")
	b.clickMouse(b.firstMark())
	b.await("?delivery=shop/imagedelivery/broken&state=failed&filter=store-1*&node=store-1", "location.search")

	b.eval("window.reloading = true")
	b.reload()
	b.await("undefined", "window.reloading")
	b.awaitText("body", "4 of 506", "shop/broken ✕", "store-1 site-1 · Connected")
	b.await("store-1*", "$('#filter').value")
	for _, want := range []string{"4 of 506", "12 of 506", "30 of 506", "506 nodes at 25 sites"} {
		b.eval("new Promise(back => { addEventListener('popstate', back); history.back() })")
		b.awaitText("#shown", want)
	}
	b.await("true,,", "[$('#details').hidden, $('#filter').value, location.search]")
	b.eval("history.forward()")
	b.awaitText("#shown", "30 of 506")

	b.open(b.eval("location.origin") + "/?delivery=shop/imagedelivery/deleted&tab=odd&page=99")
	b.awaitText("body", "It may have been deleted", "0 of 506 nodes", "226–230 of 230")
	b.lacksText("#troubles", "Nothing has failed")
}

func reasonListsItsNodes(b *browser) {
	b.awaitText("#troubles", "12 nodes failed", "store-1, store-2, store-3, store-4, store-5 and 7 more", "NodeOffline 20 nodes now")
	b.click("#troubles button")
	const all = "store-1, store-2, store-3, store-4, store-5, store-6, store-7, store-8, store-9, store-10, store-11, store-12"
	b.await(all, "$('#troubles .all')?.textContent")

	// A selection outlives a new frame.
	b.eval("getSelection().selectAllChildren($('#troubles .all'))")
	b.eval("new Promise(heard => { let n = 0; const events = new EventSource('events'); events.onmessage = () => ++n > 1 && heard(events.close()) })")
	b.await(all, "getSelection()")
	b.eval("navigator.clipboard.writeText = async (text) => { window.copied = text }")
	b.click("#troubles [data-names]")
	b.await(strings.ReplaceAll(all, " ", ""), "window.copied")
}

func namesCanBeToldApartAndFound(b *browser) {
	b.awaitText("#deliveries", longName+"north", longName+"south", "and 2 more images")
	b.await("0", "[...document.querySelectorAll('#deliveries b')].filter(e => e.scrollWidth > e.clientWidth).length")
	b.click("#deliveries [data-key$=busy] button")
	b.awaitText("#deliveries", "menu:4 menu:5")
	b.click("#focus")

	b.awaitText("#troubles", "12 nodes failed")
	b.click("#pager :last-child")
	b.awaitText("#lists", "26–50 of 230", "old-205 ")
	b.typeIn("#search", "old-1")
	b.press("Enter")
	b.awaitText("#fleet", "shop/old-1 ✕", "1 of 506 nodes")
	b.typeIn("#search", "failed SCANNER")
	b.await("shop/imagedelivery/old-1,shop/imagedelivery/broken", "[...$('#deliveries').children].map(row => row.dataset.key)")
	b.click("#focus")

	for filter, want := range map[string]string{
		"store-1": "1 of 506", "store-1*": "111 of 506", `"store-"`: "0 of 506", "Site-2": "20 of 506", "store-3, store-4": "2 of 506", "e-50": "8 of 506",
	} {
		b.typeIn("#filter", filter)
		b.await("true", "$('#shown').textContent.startsWith(%q)", want)
	}
}

func keyboardReachesAll(b *browser, f *fakeFleet) {
	for tabs := 0; b.eval("document.activeElement.id") != "filter"; tabs++ {
		if tabs == 10 {
			b.t.Fatal("the filter is more than 10 Tabs away")
		}
		b.press("Tab")
	}
	b.typeIn("#filter", "store-77")
	b.press("Enter")
	b.awaitText("#details", "store-77 site-4")
	b.eval("$('#close').focus()")
	b.press("Enter")
	b.await("grid,true", "[document.activeElement.id, $('#details').hidden]")
	b.press("/")
	b.await("filter", "document.activeElement.id")

	// A tile is 8 nodes wide here, and 6 tiles make a row.
	b.typeIn("#filter", "")
	b.press("Enter")
	for _, step := range [][2]string{
		{"ArrowDown", "store-1"}, {"ArrowRight", "store-2"}, {"ArrowDown", "store-10"}, {"ArrowDown", "store-18"}, {"ArrowDown", "store-122"}, {"ArrowUp", "store-18"}, {"End", "store-506"},
	} {
		b.press(step[0])
		b.await(step[1], "$('#node b').textContent")
	}
	b.press("Escape")
	b.await("grid,true", "[document.activeElement.id, $('#details').hidden]")

	const focusedRow = "[document.activeElement.closest('li')?.dataset.key, [...$('#deliveries').children].indexOf(document.activeElement.closest('li'))]"
	b.eval("$('#search').focus()")
	b.press("Tab")
	b.press("ArrowDown")
	b.await("shop/imagedelivery/busy,1", focusedRow)
	busy := f.deliveries[1].DeepCopy()
	busy.CreationTimestamp = metav1.NewTime(time.Now().Add(time.Hour))
	f.change("imagedeliveries", busy)
	b.await("shop/imagedelivery/busy,0", focusedRow)
	f.change("imagedeliveries", f.deliveries[1].DeepCopy())
	b.await("shop/imagedelivery/busy,1", focusedRow)
}

func sitesOpenAndFilter(b *browser) {
	b.clickMouse(b.place("#grid", 24, 20))
	b.awaitText("#shown", "20 of 506 nodes at 1 site")
	b.typeIn("#filter", "No site")
	b.awaitText("#shown", "0 of 506")
	b.click("#tabs [data-key=usage]")
	b.click("#rows [data-key=site-25] button")
	b.awaitText("#rows", "store-506 reported", "store-481 reported")
	b.typeIn("#tabSearch", "store-77")
	b.awaitText("#rows", "site-4 reported", "store-77 reported", "9.5 MiB, no allowance")
}

// Each open window has a stream.
func seventhWindowLoads(b *browser) {
	b.eval(`Promise.all([...Array(7)].map(() => new Promise(heard => {
		const events = new EventSource('events');
		(window.others ??= []).push(events);
		events.onmessage = heard;
	})))`)
	b.click("#deliveries [data-key$=broken] button")
	b.awaitText("body", "Live", "30 of 506")
	b.clickMouse(b.firstMark())
	b.awaitText("#details", "store-1 site-1", "The node has not listed its images")
	b.eval("others.forEach(events => events.close())")
}

func passesAxe(b *browser) {
	b.click("#troubles button")
	b.awaitText("#shown", "12 of 506")
	b.clickMouse(b.firstMark())
	b.awaitText("#details", "shop/trial ImageDelivery · canary")
	b.checkAccessibility()
	b.typeIn("#search", "trial")
	b.click("#tabs [data-key=series]")
	b.awaitText("#rows", "Canaries (ring=first): 0 of 1 done · 39 other nodes waiting for them")
	b.checkAccessibility()
	b.click("#tabs [data-key=usage]")
	b.awaitText("#rows", "site-25")
	b.checkAccessibility()
}

func fitsAPhone(b *browser) {
	const tooWide = "[...document.querySelectorAll('body *')].filter(e => e.getBoundingClientRect().right > innerWidth).map(e => e.outerHTML.slice(0, 60))"
	b.resize(1280, 620)
	b.await("0", "[...document.querySelectorAll('.total')].filter(e => e.scrollHeight > e.clientHeight).length")
	for _, width := range []int{320, 430} {
		b.resize(width, 700)
		b.click("#tabs [data-key=nodes]")
		b.typeIn("#filter", "store-1")
		b.moveMouse(b.firstMark())
		b.awaitText("#tip", "store-1 · Pulling · Failed · Canary")
		b.await("", tooWide)
		b.typeIn("#filter", "store-")
		b.press("x")
		b.await("true", "$('#tip').hidden")

		b.typeIn("#filter", "store-1")
		b.clickMouse(b.firstMark())
		b.awaitText("#details", diskMessage, "shop/"+longName+"south")
		b.await("true,true", "[$('#tip').hidden, $('#node [data-key$=broken]').lastChild.offsetWidth > 200]")
		b.await("", tooWide)
		b.await("true", "$('#state').getBoundingClientRect().top >= 0")
		b.press("Escape")
		for tab, shows := range map[string]string{"series": "shop/till", "usage": "site-25"} {
			b.click("#tabs [data-key=" + tab + "]")
			b.awaitText("#rows", shows)
			b.await("", tooWide)
			b.await("", "[...document.querySelectorAll('button, input')].filter(e => e.checkVisibility() && e.offsetHeight < 44).map(e => e.outerHTML.slice(0, 60))")
		}
	}
	b.open(b.eval("location.origin") + "/?tab=usage")
	b.awaitText("#rows", "site-25")
	b.await("true", "$('#tabs').getBoundingClientRect().top < innerHeight / 2")
}

func silenceIsNotLive(b *browser, dray *harness.Process, url string) {
	tunnel := harness.NewLink(b.t, strings.Trim(url, "htp:/"))
	b.open("http://" + tunnel.Address + "/?delivery=shop/imagedelivery/broken")
	b.awaitText("body", "Live", "12 nodes failed")
	dray.Freeze()
	// The page's clock stops short of 15 s, so this holds however slow the machine is.
	b.eval("(now => { const limit = now() + 14000; window.realNow = now; Date.now = () => Math.min(now(), limit) })(Date.now)")
	b.awaitText("body", "Not live", "dray ui does not answer", "last live at")
	b.eval("Date.now = realNow")

	b.click("#deliveries [data-key$=busy] button")
	b.awaitText("body", "shop/busy ✕", "Needs attention Not known.", "Failed –", "and 2 more images")
	b.lacksText("#troubles", reason.InsufficientDisk)
	b.click("#pager :last-child")
	b.awaitText("#deliveries", "Not known.")
	b.lacksText("#pager", "1–25")
	dray.Thaw()
	b.awaitText("body", "Live", "2 of 506 nodes", "Nothing has failed")

	tunnel.Silence()
	b.awaitText("body", "Not live", "dray ui does not answer")
	tunnel.Cut()
	tunnel.Restore()
	b.awaitText("#state", "Live")

	b.t.Log("a dray that has never read its cluster has no figures to show")
	_, blank := startUI(b.t, kubeconfigFor(b.t, "http://"+harness.FreeAddress(b.t)))
	tunnel.Divert(strings.Trim(blank, "htp:/"))
	b.awaitText("body", "Not live", "The cluster is out of reach", "Offline –")
	b.lacksText("main", "506", "0 failed")
}
