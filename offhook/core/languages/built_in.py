"""What offhook itself says, in the languages that have no table of their own."""

from offhook.core.languages.table import Talk

# The greeting, filler, idle prompt, goodbye and apology. None shows the speaker's gender.
_PHRASES = """
ar: مرحبًا! كيف يمكنني المساعدة؟ | لحظة من فضلك. | هل ما زلت على الخط؟
    | لا أسمعك، لذا سأنهي المكالمة. مع السلامة.
    | عذرًا، حدث خطأ. هل يمكنك إعادة ما قلت؟
ca: Hola! En què puc ajudar? | Un moment. | Encara hi és?
    | No sento res, així que penjaré. Adéu.
    | Perdoni, alguna cosa ha fallat. Ho pot repetir?
cs: Dobrý den! Jak vám mohu pomoci? | Okamžik, prosím. | Jste tam ještě?
    | Neslyším vás, takže teď zavěsím. Na shledanou.
    | Promiňte, něco se pokazilo. Můžete to zopakovat?
da: Hej! Hvad kan jeg hjælpe med? | Et øjeblik. | Er du der stadig?
    | Jeg kan ikke høre dig, så jeg lægger på nu. Farvel.
    | Beklager, noget gik galt. Kan du sige det igen?
de: Guten Tag! Wie kann ich helfen? | Einen Moment. | Sind Sie noch da?
    | Ich kann Sie nicht hören und lege jetzt auf. Auf Wiederhören.
    | Entschuldigung, da ist etwas schiefgelaufen. Können Sie das wiederholen?
el: Γεια σας! Πώς μπορώ να βοηθήσω; | Μια στιγμή. | Είστε ακόμα εκεί;
    | Δεν σας ακούω, οπότε θα κλείσω. Γεια σας.
    | Συγγνώμη, κάτι πήγε στραβά. Μπορείτε να το επαναλάβετε;
fi: Hei! Kuinka voin auttaa? | Hetkinen. | Oletko vielä siellä?
    | En kuule sinua, joten lopetan puhelun. Kuulemiin.
    | Anteeksi, jokin meni vikaan. Voisitko toistaa?
fr: Bonjour ! Comment puis-je vous aider ? | Un instant. | Vous êtes toujours là ?
    | Je ne vous entends pas, je vais donc raccrocher. Au revoir.
    | Pardon, une erreur s'est produite. Pouvez-vous répéter ?
hi: नमस्ते! बताइए, आपको क्या सहायता चाहिए? | एक क्षण रुकिए। | क्या आप अभी भी लाइन पर हैं?
    | आपकी आवाज़ नहीं आ रही है, इसलिए कॉल समाप्त की जा रही है। नमस्ते।
    | माफ़ कीजिए, कुछ गड़बड़ हो गई। कृपया फिर से कहिए।
hu: Jó napot! Miben segíthetek? | Egy pillanat. | Ott van még?
    | Nem hallom Önt, ezért most leteszem. Viszonthallásra.
    | Elnézést, hiba történt. Megismételné?
id: Halo! Ada yang bisa saya bantu? | Mohon tunggu sebentar. | Apakah Anda masih di sana?
    | Suara Anda tidak terdengar, jadi saya tutup. Sampai jumpa.
    | Maaf, terjadi kesalahan. Bisa diulangi?
it: Salve! Come posso aiutarla? | Un momento. | È ancora in linea?
    | Non la sento, quindi chiudo la chiamata. Arrivederci.
    | Mi scusi, qualcosa è andato storto. Può ripetere?
ja: お電話ありがとうございます。ご用件をどうぞ。 | 少々お待ちください。 | もしもし、聞こえますか？
    | お声が聞こえませんので、お電話を切らせていただきます。失礼いたします。
    | 申し訳ありません、問題が発生しました。もう一度お願いできますか？
ko: 안녕하세요! 무엇을 도와드릴까요? | 잠시만 기다려 주세요. | 여보세요, 들리시나요?
    | 목소리가 들리지 않아 통화를 종료하겠습니다. 안녕히 계세요.
    | 죄송합니다, 문제가 생겼습니다. 다시 말씀해 주시겠어요?
nl: Hallo! Waarmee kan ik u helpen? | Een ogenblik. | Bent u er nog?
    | Ik hoor u niet, dus ik hang nu op. Tot ziens.
    | Sorry, er ging iets mis. Kunt u dat herhalen?
no nb: Hei! Hva kan jeg hjelpe deg med? | Et øyeblikk. | Er du der fortsatt?
    | Jeg hører deg ikke, så jeg legger på nå. Ha det.
    | Beklager, noe gikk galt. Kan du si det igjen?
pl: Dzień dobry! W czym mogę pomóc? | Chwileczkę. | Halo, czy mnie słychać?
    | Nic nie słyszę, więc się rozłączam. Do widzenia.
    | Przepraszam, coś poszło nie tak. Proszę powtórzyć.
pt: Olá! Como posso ajudar? | Um momento. | Ainda está aí?
    | Não consigo ouvir nada, por isso vou desligar. Até logo.
    | Desculpe, ocorreu um erro. Pode repetir?
ro: Bună ziua! Cu ce vă pot ajuta? | Un moment. | Mai sunteți acolo?
    | Nu vă aud, așa că voi închide. La revedere.
    | Îmi pare rău, a apărut o problemă. Puteți repeta?
ru: Здравствуйте! Чем могу помочь? | Одну минуту. | Вы ещё на линии?
    | Я вас не слышу, поэтому завершаю звонок. До свидания.
    | Извините, что-то пошло не так. Повторите, пожалуйста.
sv: Hej! Vad kan jag hjälpa till med? | Ett ögonblick. | Är du kvar?
    | Jag hör dig inte, så jag lägger på nu. Hej då.
    | Ursäkta, något gick fel. Kan du säga det igen?
tr: Merhaba! Nasıl yardımcı olabilirim? | Bir saniye lütfen. | Hâlâ orada mısınız?
    | Sizi duyamıyorum, bu yüzden kapatıyorum. İyi günler.
    | Üzgünüm, bir sorun oluştu. Tekrar eder misiniz?
uk: Вітаю! Чим можу допомогти? | Хвилинку. | Ви ще на лінії?
    | Я вас не чую, тому завершую дзвінок. До побачення.
    | Вибачте, щось пішло не так. Повторіть, будь ласка.
vi: Xin chào! Tôi có thể giúp gì? | Xin chờ một lát. | Quý khách còn nghe máy không?
    | Tôi không nghe thấy gì nên xin phép cúp máy. Tạm biệt.
    | Xin lỗi, đã xảy ra lỗi. Quý khách vui lòng nói lại.
zh: 您好！请问有什么可以帮您？ | 请稍等。 | 请问您还在吗？
    | 我听不到您的声音，先挂断了。再见。
    | 抱歉，出了点问题。请您再说一遍好吗？
"""


def _talk(row: str) -> Talk:
    greeting, filler, idle, goodbye, apology = map(str.strip, row.split("|"))
    return Talk(
        greeting=greeting, idle_prompt=idle, goodbye=goodbye, apology=apology, filler=filler
    )


_ROWS = [row.split(": ") for row in _PHRASES.replace("\n    ", " ").strip().splitlines()]
TALK = {code: _talk(row) for codes, row in _ROWS for code in codes.split()}
